"""One settled cluster in every form that users bring. See data/forms/README.md."""

import atexit
import json
import shutil
import tarfile
import tempfile
from functools import cache
from pathlib import Path


@cache
def _folder():
    folder = Path(tempfile.mkdtemp(prefix="planner-forms-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    with tarfile.open(Path(__file__).parent / "data/forms/forms.tar.xz") as archive:
        for member in archive:
            if member.isfile():
                (folder / member.name).parent.mkdir(parents=True, exist_ok=True)
                (folder / member.name).write_bytes(archive.extractfile(member).read())
    return folder


def path(name=""):
    return _folder() / name


def __getattr__(name):
    if name == "LIST_JSON":
        return path("list-json/cluster.json")
    raise AttributeError(name)


def items():
    """A fresh copy of the cluster's manifests."""
    return json.loads(path("list-json/cluster.json").read_bytes())["items"]

import json
import tarfile
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def forms(tmp_path_factory):
    """A folder with one cluster in every form."""
    folder = tmp_path_factory.mktemp("forms")
    with tarfile.open(Path(__file__).parents[1] / "data/forms/forms.tar.xz") as archive:
        for member in archive:
            if member.isfile():
                (folder / member.name).parent.mkdir(parents=True, exist_ok=True)
                (folder / member.name).write_bytes(archive.extractfile(member).read())
    return folder


@pytest.fixture
def items(forms):
    """That cluster's manifests."""
    return json.loads((forms / "list-json/cluster.json").read_bytes())["items"]

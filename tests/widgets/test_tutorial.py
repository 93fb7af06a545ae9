"""The tutorial's commands print what it says they print. Its Python runs with the rest of the manual's."""

import re
import shlex
from pathlib import Path

from planner.kube.yaml_text import parse_documents

TUTORIAL = Path(__file__).parents[2] / "docs" / "tutorial.md"


def test_commands_on_the_example_print_what_is_quoted(tmp_path, monkeypatch, run_planner):
    monkeypatch.chdir(tmp_path)
    on_the_example = TUTORIAL.read_text(encoding="utf-8").partition("Your own cluster")[0]
    printed = ""
    for language, block in re.findall(r"^```(\w+)\n(.*?)^```", on_the_example, re.MULTILINE | re.DOTALL):
        if language == "yaml":
            Path("plan.yaml").write_text(block)
        elif language == "text":
            assert [line for line in block.splitlines() if line not in printed] == [], printed
        elif language == "sh":
            # Reports take long, and have tests of their own.
            for command in re.findall(r"^planner (?!report)(.*)", block, re.MULTILINE):
                result = run_planner(*shlex.split(command))
                assert result.status == 0, result.err
                printed = result.out
    exported = parse_documents(Path("changes.yaml").read_text(encoding="utf-8"))
    assert sorted(manifest["kind"] for manifest in exported) == ["ClusterQueue", "ClusterQueue", "ConfigMap"]

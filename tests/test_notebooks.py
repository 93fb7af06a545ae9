"""Every notebook runs under papermill: on the example, on a recording of a real Kueue, and on nodes alone."""

import gzip
import json
from pathlib import Path

import nbformat
import papermill
import pytest
from jupyter_client.manager import KernelManager

from planner.report.export import export, headline
from planner.report.notebook import Notebook, tags

NOTEBOOKS = sorted((Path(__file__).parent.parent / "notebooks").glob("*.ipynb"))
RECORDING = Path(__file__).parent / "data" / "notebooks" / "recording.json.gz"
every_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


@pytest.fixture(scope="module")
def snapshots(tmp_path_factory):
    items = json.loads(gzip.decompress(RECORDING.read_bytes()))["items"]
    nodes = tmp_path_factory.mktemp("nodes") / "nodes.json"
    nodes.write_text(json.dumps({"kind": "List", "items": [item for item in items if item["kind"] == "Node"]}))
    return {"a recording": RECORDING, "nodes alone": nodes}


@pytest.fixture(scope="module")
def warm_kernel(tmp_path_factory):
    """Starting a kernel and importing pandas and plotly costs more than most notebooks do."""
    manager = KernelManager(client_class="jupyter_client.asynchronous.AsyncKernelClient")
    manager.start_kernel(cwd=str(tmp_path_factory.mktemp("kernel")))
    yield manager
    manager.shutdown_kernel(now=True)


def page_of(executed):
    """The exported page, once it is known to have a conclusion and no warning."""
    outputs = [output for cell in executed.cells for output in cell.get("outputs", ())]
    assert [output.text for output in outputs if output.get("name") == "stderr"] == []
    page = export(executed, name="test")
    assert headline(page), "a notebook opens with a conclusion, or says what the snapshot lacks"
    return page


def test_the_default_report_is_among_them():
    assert "report.ipynb" in [path.name for path in NOTEBOOKS]


@every_notebook
def test_is_stored_without_outputs_and_defaults_to_the_example(path):
    notebook = Notebook.find(path)
    nbformat.validate(notebook.content)
    cells = notebook.content.cells
    assert sum("parameters" in tags(cell) for cell in cells) == 1
    assert notebook.defaults["snapshot"] == ""
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in cells)
    assert cells[0].source.startswith("# ")


@every_notebook
def test_draws_the_example_in_a_fresh_kernel(path, tmp_path):
    executed = papermill.execute_notebook(path, None, cwd=tmp_path, progress_bar=False)
    page = page_of(executed)
    assert 'data-chart="0"' in page or 'data-table="0"' in page


@pytest.mark.parametrize("snapshot", ["a recording", "nodes alone"])
@every_notebook
def test_runs_on(path, snapshot, snapshots, warm_kernel):
    notebook = Notebook.find(path).content
    notebook.cells.insert(0, nbformat.v4.new_code_cell("%reset -f"))
    parameters = {"snapshot": str(snapshots[snapshot])}
    executed = papermill.execute_notebook(notebook, None, parameters, km=warm_kernel, progress_bar=False)
    assert "This is the bundled example" not in page_of(executed)

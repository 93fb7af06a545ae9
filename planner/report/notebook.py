"""Reading a notebook, checking its parameters, and running it with papermill."""

from __future__ import annotations

import ast
import copy
import json
import os
import sys
import tempfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from planner.base import in_report
from planner.cel.errors import SelectorError
from planner.errors import InputError, PlannerError, suggest
from planner.examples import notebook_path
from planner.files import PathLike

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]] | None
_SHORT_LIVED = "from planner.snapshot.collector import collect_rarely; collect_rarely()"
"""A report's kernel ends with the report, and collections over a fleet's objects would take seconds of it."""
_KERNEL_LOG = "kernel.log"
_LONGEST_SOCKET_FOLDER = 80  # a Unix socket's whole path is limited to about 104 bytes


class NotebookError(PlannerError):
    """A notebook stopped for a reason other than bad input."""


@dataclass(frozen=True)
class Notebook:
    path: Path
    content: Any
    defaults: Mapping[str, Any]
    """The names that its parameters cell assigns, each with its value, or None if that is not a literal."""

    @classmethod
    def find(cls, name: PathLike) -> Notebook:
        """Return the notebook at a path, or else the bundled one of that name."""
        import nbformat

        path = Path(name) if Path(name).is_file() else notebook_path(str(name))
        try:
            content = nbformat.reads(path.read_text(encoding="utf-8-sig"), as_version=4)  # type: ignore[no-untyped-call]
            return cls(path, content, _defaults(content))
        except (ValueError, AttributeError, KeyError, TypeError, nbformat.ValidationError) as error:
            raise InputError("is not a Jupyter notebook", file=str(path), mend="Give an .ipynb file.") from error

    def check(self, parameters: Mapping[str, Any]) -> None:
        """Raise an InputError for an unknown parameter. papermill would only warn, and use the default."""
        for name in parameters:
            if name not in self.defaults:
                hint = suggest(name, self.defaults) or "Assign it in a cell tagged `parameters`."
                raise InputError(f"has no parameter {name!r}", file=self.path.name, mend=hint)

    def value_of(self, name: str, text: str) -> Any:
        """Return a parameter typed on the command line, as the kind of value that its default is."""
        default = self.defaults.get(name)
        if isinstance(default, str):
            return text
        try:
            value = json.loads({"True": "true", "False": "false", "None": "null"}.get(text, text))
        except ValueError:
            value = text
        if isinstance(default, list | tuple):
            return value if isinstance(value, list) else [value]
        if default is not None and value is not None and _kind(value) != _kind(default):
            raise InputError(f"{text!r} is not {_kind(default)}", file=self.path.name, field=name)
        return value

    def run(self, parameters: Mapping[str, Any], *, progress: bool = False) -> Any:
        """Run the notebook and return it. Cells tagged `live` need a running kernel, and are left out."""
        import papermill

        self.check(parameters)
        content = copy.deepcopy(self.content)
        content.cells = [cell for cell in content.cells if "live" not in tags(cell)]
        with tempfile.TemporaryDirectory(prefix="planner-") as folder:
            try:
                return papermill.execute_notebook(
                    content,
                    None,
                    parameters=json.loads(json.dumps(dict(parameters), default=os.fspath)),
                    kernel_name="python3",
                    language="python",
                    kernel_manager_class=_kernel_manager(folder),
                    progress_bar={"desc": self.path.stem, "leave": False} if progress else False,
                )
            except papermill.PapermillExecutionError as error:
                if error.ename in (InputError.__name__, SelectorError.__name__):  # only the name crosses over
                    raise InputError(error.evalue) from None
                message = f"{self.path.name}: cell {error.cell_index + 1} failed: {error.ename}: {error.evalue}"
                raise NotebookError(message) from error
            except RuntimeError as error:  # the kernel died or never started
                log = Path(folder, _KERNEL_LOG)
                said = log.read_text(errors="replace").strip().rpartition("\n")[2] if log.exists() else ""
                raise NotebookError(f"{self.path.name}: {error}. {said or 'It may have run out of memory.'}") from error


def paths(parameter: Paths) -> list[str]:
    """Return a parameter as a list of paths. It may be empty, a path, a list, or a list in JSON."""
    if isinstance(parameter, str) and parameter.startswith("[") and not os.path.exists(parameter):
        try:
            return paths(json.loads(parameter))
        except ValueError:
            return [parameter]
    if isinstance(parameter, str | os.PathLike | int):  # papermill reads a folder named 20260101 as a number
        return [str(parameter)] if parameter else []
    return [str(path) for path in parameter or ()]


def tags(cell: Mapping[str, Any]) -> list[str]:
    return list(cell.get("metadata", {}).get("tags", ()))


def assignments(source: str) -> dict[str, ast.expr]:
    """Return the expression assigned to each plain name at the top level of a cell."""
    # IPython's magics and shell escapes are not Python.
    python = "\n".join("" if line.startswith(("%", "!")) else line for line in source.split("\n"))
    found: dict[str, ast.expr] = {}
    for statement in ast.parse(python).body:
        if isinstance(statement, ast.Assign | ast.AnnAssign) and statement.value is not None:
            targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
            found |= {target.id: statement.value for target in targets if isinstance(target, ast.Name)}
    return found


def kernel_spec() -> dict[str, Any]:
    """Return a kernel on this very interpreter. The one registered as `python3` may belong to another environment."""
    return {
        "argv": [sys.executable, "-Xfrozen_modules=off", "-m", "ipykernel_launcher", "-f", "{connection_file}"],
        "display_name": "Python 3 (planner)",
        "language": "python",
        "env": {"PLOTLY_RENDERER": "plotly_mimetype"},
    }


def _defaults(content: Any) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for cell in [cell for cell in content.cells if "parameters" in tags(cell)][:1]:
        try:
            assigned = assignments(cell.source)
        except SyntaxError as error:
            raise NotebookError(f"line {error.lineno} of the parameters cell is not Python: {error.msg}") from error
        for name, expression in assigned.items():
            try:
                found[name] = ast.literal_eval(expression)
            except ValueError:
                found[name] = None
    return found


def _kind(value: Any) -> str:
    kinds = {bool: "true or false", int: "a number", float: "a number", dict: "a JSON object"}
    return kinds.get(type(value), "text")


def _kernel_manager(folder: str) -> type:
    from jupyter_client.kernelspec import KernelSpec
    from jupyter_client.manager import AsyncKernelManager

    class ThisEnvironment(AsyncKernelManager):
        def __init__(self, **options: Any) -> None:
            super().__init__(**options, connection_file=os.path.join(folder, "kernel.json"))
            if os.name == "posix" and len(os.fsencode(folder)) < _LONGEST_SOCKET_FOLDER:
                self.transport = "ipc"  # sockets in a private folder, where no other user can listen in
                self.ip = os.path.join(folder, "socket")

        async def start_kernel(self, **options: Any) -> None:  # type: ignore[override]
            # What cells print reaches the notebook; this is only the kernel's own chatter, as when it is interrupted.
            with open(os.path.join(folder, _KERNEL_LOG), "wb") as log:
                await super().start_kernel(**options, stdout=log, stderr=log)

        @property
        def kernel_spec(self) -> KernelSpec:
            spec = KernelSpec(**kernel_spec())
            spec.argv = [*spec.argv, f"--IPKernelApp.exec_lines={_SHORT_LIVED}"]
            spec.env = {**spec.env, in_report.VARIABLE: "1"}
            return spec

    return ThisEnvironment

"""Reading from an API server through the user's own kubectl or oc."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
from collections.abc import Iterator
from typing import Any
from urllib.parse import urlencode

import msgspec

from planner.errors import InputError, PlannerError

TIMEOUT_SECONDS = 300
_REASON = re.compile(r"Error from server \((\w+)\)")


class RequestError(PlannerError):
    """One request failed. `reason` is the API server's word for it, such as `Forbidden`, if it gave one."""

    def __init__(self, message: str) -> None:
        super().__init__(message)
        self.reason = match[1] if (match := _REASON.search(message)) else ""


class Kubectl:
    """Runs nothing but `get --raw`, so it cannot change a cluster."""

    def __init__(self, program: str = "", *, context: str = "", kubeconfig: str = "") -> None:
        found = shutil.which(program) if program else shutil.which("kubectl") or shutil.which("oc")
        if not found:
            problem = f"{program} is not a program" if program else "neither kubectl nor oc is on the PATH"
            raise InputError(problem, mend="Install one, or give its path with --kubectl.")
        self._command = [found]
        if kubeconfig:
            if not os.path.exists(path := os.path.expanduser(kubeconfig)):
                raise InputError("no such file", file=kubeconfig, mend="Check --kubeconfig.")
            self._command.append(f"--kubeconfig={path}")
        if context:
            self._command.append(f"--context={context}")

    def get(self, path: str) -> dict[str, Any]:
        command = [*self._command, "get", "--raw", path]
        try:
            done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=TIMEOUT_SECONDS)
        except subprocess.TimeoutExpired:
            raise RequestError(f"no answer within {TIMEOUT_SECONDS} seconds") from None
        except OSError as error:
            raise InputError(f"cannot be run: {error.strerror}", file=command[0], mend="Check --kubectl.") from None
        if done.returncode:
            lines = done.stderr.decode(errors="replace").strip().splitlines() or [f"exit status {done.returncode}"]
            raise RequestError(next((line for line in lines if _REASON.search(line)), lines[-1])[:500])
        try:
            return msgspec.json.decode(done.stdout, type=dict[str, Any])
        except (ValueError, RecursionError):
            raise RequestError("the answer is not a JSON object") from None

    def pages(self, path: str, size: int) -> Iterator[list[dict[str, Any]]]:
        query: dict[str, object] = {"limit": size}
        while True:
            page = self.get(f"{path}?{urlencode(query)}")
            if "items" not in page:
                raise RequestError("the answer is not a list")
            yield page["items"] or []
            if not (token := page.get("metadata", {}).get("continue")):
                return
            query["continue"] = token

"""The `planner` command. A command's module is imported only when it is used, so that help is instant."""

import argparse
import io
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from importlib import import_module
from typing import Any, NoReturn

import planner
from planner.api.registry import COMMAND_GROUPS, COMMANDS
from planner.base.options import ANSWERED, BAD_INPUT, BROKEN_PIPE, INTERRUPTED
from planner.errors import InputError, PlannerError, did_you_mean, suggest
from planner.snapshot.collector import collect_rarely


class _StoreOnce(argparse.Action):
    """Refuse a second value for an option that takes one, where argparse would drop the first."""

    def __call__(
        self, parser: argparse.ArgumentParser, namespace: argparse.Namespace, value: Any, option: str | None = None
    ) -> None:
        earlier = getattr(namespace, self.dest, self.default)
        if option and earlier is not self.default and earlier != value:
            raise InputError(f"{option} is given twice", mend="It takes one value: keep one.")
        setattr(namespace, self.dest, value)


class Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.register("action", None, _StoreOnce)

    def error(self, message: str) -> NoReturn:
        raise InputError(message, mend=f"See `{self.prog} --help`.")

    def parse(self, words: Sequence[str]) -> argparse.Namespace:
        # Intermixed parsing lets snapshots stand on both sides of an option, but cannot handle subcommands.
        nested = any(action.nargs in (argparse.PARSER, argparse.REMAINDER) for action in self._actions)
        parse = self.parse_known_args if nested or "--" in words else self.parse_known_intermixed_args
        args, unknown = parse(words)
        if unknown and unknown[0].startswith("-") and not nested:
            option = unknown[0].partition("=")[0]
            raise InputError(f"unknown option {option}", mend=suggest(option, self._option_string_actions))
        if unknown:
            self.error(f"unrecognized arguments: {' '.join(unknown)}")
        return args


def command_parser(name: str) -> Parser:
    module = import_module(f"planner.{COMMANDS[name].module}")
    parser = Parser(
        prog=f"planner {name}",
        description=module.__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,  # an abbreviation in a script would break when an option is added
    )
    # Cluster imports the questions, so their commands cannot import it. It is imported only if a command loads.
    parser.set_defaults(load=lambda *sources, **options: planner.load(*sources, **options))
    module.configure(parser)
    return parser


def overview() -> str:
    lines = [
        "usage: planner COMMAND [SNAPSHOT...] [OPTIONS]",
        "",
        "Offline capacity planning for GPU clusters on Kueue.",
    ]
    for title, group in COMMAND_GROUPS.items():
        lines += ["", f"{title}:", *(f"  {name:<12}{command.help}" for name, command in group.items())]
    lines += [
        "",
        "`planner COMMAND --help` lists a command's options; `planner --version` prints the version.",
        "Exit status: 0 answered, 1 a requested gate failed, 2 bad input.",
    ]
    return "\n".join(lines)


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status."""
    if argv is None:
        collect_rarely()
        # Nothing here multiplies matrices, and starting those threads slows numpy's import.
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
        # If jsonschema finds this optional package, it spends seconds on grammars for a format that no notebook has.
        sys.modules.setdefault("rfc3987_syntax", None)  # type: ignore[arg-type]
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # as standard error does already
    try:
        status = _dispatch(list(sys.argv[1:] if argv is None else argv))
        sys.stdout.flush()
    except BrokenPipeError:
        # The reader has gone, as `head` does. Python flushes again at exit, which must not fail too.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return BROKEN_PIPE
    except KeyboardInterrupt:
        return _fail("interrupted", INTERRUPTED)
    except InputError as error:
        return _fail(error.for_command, BAD_INPUT)
    except PlannerError as error:
        return _fail(str(error), BAD_INPUT)
    except OSError as error:
        return _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error), BAD_INPUT)
    return status


def _dispatch(words: list[str]) -> int:
    if words[:1] == ["help"]:
        words = [*words[1:], "--help"]
    if not words or words[0] in ("-h", "--help"):
        print(overview())
        return ANSWERED
    name, *rest = words
    if name == "--version":
        from importlib.metadata import version

        print(f"planner {version('gpu-capacity-planner')}")
        return ANSWERED
    if name not in COMMANDS:
        hint = did_you_mean(name, COMMANDS) or "`planner --help` lists the commands."
        raise InputError(f"unknown command {name!r}", mend=hint)
    try:
        args = command_parser(name).parse(rest)
    except SystemExit:  # argparse has printed the help
        return ANSWERED
    check_outputs(COMMANDS[name].outputs, args)
    status: int = import_module(f"planner.{COMMANDS[name].module}").run(args)
    return status


def _fail(message: str, status: int) -> int:
    from planner.base.output import warn

    warn(f"planner: {message}")
    return status


def check_outputs(options: Iterable[str], args: argparse.Namespace) -> None:
    """Raise an InputError if an output is a file that another argument names, or if two outputs are one file."""
    outputs = {name: path for name in options if (path := getattr(args, name))}
    if not outputs:
        return
    from planner.files import same_file
    from planner.sources.exports import check_export, input_paths

    words = _words([value for name, value in vars(args).items() if name not in outputs])
    inputs = [path for path in input_paths(*words) if os.path.isfile(path)]
    if "-" in _words([getattr(args, name, ()) for name in ("snapshots", "filename")]):
        inputs.append("/dev/stdin")  # The shell may have opened the output itself, as in `- < dump.yaml`.
    for path in outputs.values():
        check_export(path, inputs)
        if sum(same_file(path, other) for other in outputs.values()) > 1:
            raise InputError("is named for two outputs", file=path, mend="Give each a file of its own.")


def _words(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _words(item)

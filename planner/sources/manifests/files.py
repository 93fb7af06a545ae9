"""Read the files under a path. Archives are read in place and never extracted."""

from __future__ import annotations

import bz2
import gzip
import io
import json
import lzma
import os
import re
import sys
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from msgspec import Struct

from planner.errors import InputError, suggest

MAX_BYTES = 16 * 2**30
"""The size limit of a file, and of an archive after decompression."""
MAX_EXPANSION = 300
FREE_EXPANSION_BYTES = 4 * 2**20
"""Compressed input may grow by this much, plus `MAX_EXPANSION` times the bytes read so far."""
MAX_MEMBERS = 2_000_000
MAX_LAYERS = 4
"""How deeply archives and compression may be nested."""
LONG_FILE = 2**20
"""A JSON list of more bytes than this can be read in pieces."""

STANDARD_INPUT = "standard input"
NOT_A_MANIFEST = "not a manifest"
_BLOCK = 2**18
_HEAD = 4096
_DAMAGE = (
    OSError,
    EOFError,
    ValueError,
    NotImplementedError,
    zlib.error,
    lzma.LZMAError,
    tarfile.TarError,
    zipfile.BadZipFile,
)
_MANIFEST_NAME = re.compile(r"\.(?:json|jsonl|ndjson|ya?ml)(?:\.(?:gz|bz2|xz))?$", re.IGNORECASE)
_ARCHIVE_NAME = re.compile(r"\.(?:zip|tgz|tar(?:\.(?:gz|bz2|xz))?)$", re.IGNORECASE)
_METRICS_NAME = re.compile(r"\.(?:json|jsonl|ndjson|csv|tsv|txt|prom|om|metrics)(?:\.(?:gz|bz2|xz))?$", re.IGNORECASE)
_NEVER_READ = re.compile(r"(?:\.log|\blogs\.txt)(?:\.gz)?$|(?:^|/)secrets(?:\.json|\.ya?ml)$|/core/secrets/")
_PLAIN_NAME = re.compile(r"(?:^|[/\\])[^./\\~]*$|\.(?:txt|out)(?:\.gz)?$", re.IGNORECASE)
_MANIFEST_START = re.compile(
    r"""(?:(?:#.*|---.*|Warning: .*|\r?)\n)*(?:apiVersion:|kind:|[\s{\[]*"(?:apiVersion|kind)")"""
)


class File(Struct, frozen=True):
    name: str
    """Its path; for a member of an archive, the archive's path and then its own."""
    data: bytes | bytearray = b""
    """In UTF-8."""
    named: bool = False
    """Whether the user named this very file, not a folder or archive that holds it."""
    skipped: str = ""
    """Why it was not read."""
    rest: Iterator[bytes] | None = None
    """What follows `data`, where a long file is left partly unread. Read it before asking for the next file."""


def read_files(path: str | os.PathLike[str], *, whole: bool = True) -> Iterator[File]:
    """Yield each file under a path, or in an archive. `-` is standard input.

    Unless `whole`, most of a long JSON list is left in `File.rest`, so that it need never be in memory at once.
    """
    if path == "-":
        yield from _Unpacker(sys.stdin.buffer, STANDARD_INPUT, whole).files(named=True)
        return
    root = os.path.expanduser(path)
    if not os.path.isdir(root):
        yield from _read_file(root, named=True, whole=whole)
        return
    for child in folder_entries(root):
        if reason := _reason_to_skip(os.path.relpath(child, root), os.path.isfile(child)):
            yield File(child, skipped=reason)
        else:
            yield from _read_file(child, named=False, whole=whole)


def folder_entries(root: str) -> Iterator[str]:
    """Yield the path of each file under a folder, and of each folder that is not entered."""
    for folder, folders, names in os.walk(root, onerror=_refuse_folder):
        left_out = {name for name in folders if _is_hidden(name) or os.path.islink(os.path.join(folder, name))}
        folders[:] = sorted(set(folders) - left_out)
        for name in sorted([*names, *left_out]):
            yield os.path.join(folder, name)


def read_as_in_folder(inner_path: str, data: bytes) -> Iterator[File]:
    """Yield what `read_files` would take from a folder's file with this relative path and content."""
    if not _reason_to_skip(inner_path, regular=True):
        yield from _Unpacker(io.BytesIO(data), inner_path).files(named=False)


def is_metrics_name(name: str) -> bool:
    """Return whether a file of this name is read in a folder of metrics."""
    return not _is_hidden(name) and bool(_METRICS_NAME.search(name))


def read_text(path: str | os.PathLike[str]) -> str:
    """Return the text of one file, which may be compressed or start with a byte order mark."""
    if not os.path.isdir(path):
        for file in read_files(path):
            if file.named:
                return to_text(file.data, file.name)
            break
    raise InputError("it is a folder or an archive", file=os.fspath(path), mend="Name a single file.")


def to_text(data: bytes | bytearray, name: str, errors: str = "strict") -> str:
    """Decode UTF-8, UTF-16 or UTF-32, and drop a byte order mark."""
    try:
        return data.decode(json.detect_encoding(data), errors)
    except UnicodeDecodeError as error:
        raise InputError(f"it is not {error.encoding.upper()} text", file=name, mend="Save it as UTF-8.") from None


def _refuse_folder(error: OSError) -> None:
    raise InputError(f"cannot be read: {error.strerror}", file=str(error.filename), mend="Check its permissions.")


def _is_hidden(name: str) -> bool:
    return (name.startswith(".") and name not in (".", "..")) or name == "__MACOSX"


def _reason_to_skip(inner_path: str, regular: bool) -> str:
    inner_path = inner_path.replace("\\", "/")
    if any(map(_is_hidden, inner_path.split("/"))):
        return "hidden"
    if not regular:
        return "a link or special file"
    return "logs and Secrets are never read" if _NEVER_READ.search(inner_path) else ""


def _may_hold_manifests(name: str, head: bytes) -> bool:
    """Return whether to read a folder's file: `nodes.txt` if it starts like a manifest, never a README or backup."""
    if _MANIFEST_NAME.search(name) or _ARCHIVE_NAME.search(name):
        return True
    return bool(_PLAIN_NAME.search(name)) and (
        head.startswith(b"\x1f\x8b") or bool(_MANIFEST_START.match(to_text(head, name, errors="replace")))
    )


def _read_file(path: str, *, named: bool, whole: bool) -> Iterator[File]:
    try:
        with open(path, "rb") as stream:
            yield from _Unpacker(stream, path, whole).files(named=named)
    except FileNotFoundError:
        neighbours = [str(other) for other in Path(path).parent.glob("*")]
        hint = suggest(path, neighbours)
        raise InputError("no such file or folder", file=path, mend=hint if "?" in hint else "Check the path.") from None
    except OSError as error:
        raise InputError(
            f"cannot be read: {error.strerror}", file=path, mend="Check the path and its permissions."
        ) from None


class _CountingStream(io.RawIOBase):
    """A stream that reports how much is read from it."""

    def __init__(self, stream: Any, report: Any) -> None:
        self._stream, self._report = stream, report

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        size: int = self._stream.readinto(buffer)
        self._report(size)
        return size


class _Unpacker:
    """Opens one input layer by layer, within the limits."""

    def __init__(self, stream: IO[bytes], name: str, whole: bool = True) -> None:
        self._stream, self._name, self._whole = stream, name, whole
        self._stored = self._expanded = self._members = 0

    def files(self, *, named: bool) -> Iterator[File]:
        return self._open(self._stream, self._count_stored, self._name, named, 0)

    def _count_stored(self, size: int) -> None:
        self._stored += size
        if self._stored > MAX_BYTES:
            raise InputError(f"it is larger than {MAX_BYTES >> 30} GiB", file=self._name, mend="Split it by kind.")

    def _count_expanded(self, size: int) -> None:
        self._expanded += size
        if self._expanded > min(MAX_BYTES, FREE_EXPANSION_BYTES + MAX_EXPANSION * self._stored):
            problem = f"it expands to over {MAX_EXPANSION} times its size, or past {MAX_BYTES >> 30} GiB"
            raise InputError(problem, file=self._name, mend="If you trust it, unpack it and name the result.")

    def _count_member(self) -> None:
        self._members += 1
        if self._members > MAX_MEMBERS:
            problem = f"it has more than {MAX_MEMBERS:,} members"
            raise InputError(problem, file=self._name, mend="Pack only the manifests, without the logs.")

    def _open(self, source: Any, report: Any, name: str, named: bool, layers: int) -> Iterator[File]:
        if layers > MAX_LAYERS:
            problem = f"it is packed more than {MAX_LAYERS} layers deep"
            raise InputError(problem, file=name, mend="Unpack it and name the result.")
        stream = io.BufferedReader(_CountingStream(source, report), _HEAD)
        head = stream.peek(_HEAD)
        if not (named or _may_hold_manifests(name, head)):
            yield File(name, skipped=NOT_A_MANIFEST)
            return
        if head.startswith((b"\x1f\x8b", b"BZh", b"\xfd7zXZ\x00")):
            with _damage_reported(name):
                yield from self._open(_decompressed(stream, head), self._count_expanded, name, named, layers + 1)
        elif head.startswith((b"PK\x03\x04", b"PK\x05\x06")):
            with _damage_reported(name):
                yield from self._zip_members(stream, name, layers)
        elif head[257:262] == b"ustar" and b"\0" in head[:257]:
            with _damage_reported(name):
                yield from self._tar_members(stream, name, layers)
        else:
            data = bytearray()
            for block in (blocks := _blocks(stream)):
                data += block
                if not self._whole and len(data) - len(block) <= LONG_FILE < len(data) and _is_json_list(data):
                    yield File(name, data, named, rest=_with_damage_reported(blocks, name))
                    return
            # A large dump in UTF-8 is parsed from its bytes, without a copy.
            yield File(name, data if json.detect_encoding(data) == "utf-8" else to_text(data, name).encode(), named)

    def _tar_members(self, stream: IO[bytes], name: str, layers: int) -> Iterator[File]:
        with tarfile.open(fileobj=stream, mode="r|") as archive:
            for member in archive:
                self._count_member()
                inner = f"{name}/{member.name.removeprefix('./')}"
                if member.isdir():
                    continue
                if reason := _reason_to_skip(member.name, member.isfile() and not member.issparse()):
                    yield File(inner, skipped=reason)
                else:
                    yield from self._open(archive.extractfile(member), lambda size: None, inner, False, layers + 1)
        while stream.read(_BLOCK):  # The checksum of a compressed archive comes last.
            pass

    def _zip_members(self, stream: IO[bytes], name: str, layers: int) -> Iterator[File]:
        stored_before = self._stored
        whole = io.BytesIO(b"".join(_blocks(stream)))
        # A zip is read whole, so count its bytes toward the expansion limit only as each member is read.
        stored_after, self._stored = self._stored, stored_before
        with zipfile.ZipFile(whole) as archive:
            for member in archive.infolist():
                self._count_member()
                inner = f"{name}/{member.filename}"
                if member.is_dir():
                    continue
                if reason := _reason_to_skip(member.filename, member.external_attr >> 28 != 0o12):
                    yield File(inner, skipped=reason)
                    continue
                if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) or member.flag_bits & 1:
                    # Python expands the other methods without a bound on memory.
                    raise InputError("it is encrypted, or not deflated", file=inner, mend="Unpack the archive first.")
                with archive.open(member) as contents:
                    position = whole.tell()

                    def report(size: int) -> None:
                        nonlocal position
                        self._stored = min(stored_after, self._stored + whole.tell() - position)
                        position = whole.tell()
                        self._count_expanded(size)

                    yield from self._open(contents, report, inner, False, layers + 1)


def _decompressed(stream: IO[bytes], head: bytes) -> Any:
    return (gzip.open if head[0] == 0x1F else bz2.open if head[0] == ord("B") else lzma.open)(stream)


@contextmanager
def _damage_reported(name: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except _DAMAGE as error:
        raise InputError(f"it is damaged or cut short ({error})", file=name, mend="Copy or make it again.") from None


def _with_damage_reported(blocks: Iterator[bytes], name: str) -> Iterator[bytes]:
    with _damage_reported(name):
        yield from blocks


def _blocks(stream: IO[bytes]) -> Iterator[bytes]:
    return iter(lambda: stream.read(_BLOCK), b"")


def _is_json_list(start: bytearray) -> bool:
    return start.startswith(b"{") and b'"items"' in start and b'"apiVersion"' in start

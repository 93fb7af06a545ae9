"""Timestamps and durations. There is no clock to read."""

from __future__ import annotations

import re
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from fractions import Fraction
from functools import partial

from planner.cel.library.operators import quotient
from planner.cel.overloads import overload
from planner.cel.values import Duration, Fault, Timestamp, checked_int

SECOND = 10**9
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_FIRST, _LAST = -62135596800, 253402300799
_UNITS = {"ns": 1, "us": 1000, "\xb5s": 1000, "\u03bcs": 1000, "ms": 10**6, "s": SECOND}
_UNITS |= {"m": 60 * SECOND, "h": 3600 * SECOND}
_TERM = re.compile(rf"([0-9]{{1,40}}(?:\.[0-9]{{0,40}})?|\.[0-9]{{1,40}})({'|'.join(_UNITS)})")
_RFC3339 = re.compile(r"(?a)(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d)(?:[.,](\d+))?(Z|[+-]\d\d:\d\d)")


def _duration(text: str) -> Duration:
    terms = text[1:] if text[:1] in ("+", "-") else text
    if terms != "0" and (not terms or _TERM.sub("", terms)):
        raise Fault(f"{text[:40]!r} is not a duration", "Write one such as '90s' or '1h30m'.")
    nanos = sum(int(Fraction(number) * _UNITS[unit]) for number, unit in _TERM.findall(terms))
    return _span(-nanos if text[0] == "-" else nanos)


def _span(nanos: int) -> Duration:
    return Duration(checked_int(nanos))


def _instant(nanos: int) -> Timestamp:
    if not _FIRST <= nanos // SECOND <= _LAST:
        raise Fault("timestamp overflow")
    return Timestamp(nanos)


def parse_timestamp(text: str) -> Timestamp:
    match = _RFC3339.fullmatch(text)
    try:
        moment = datetime.fromisoformat(match[1] + match[3] if match else "")
    except ValueError:
        raise Fault(f"{text[:40]!r} is not a timestamp", "Write one such as '2026-01-31T12:00:00Z'.") from None
    fraction = (match and match[2]) or ""
    return _instant((moment - _EPOCH) // timedelta(seconds=1) * SECOND + int(fraction[:9].ljust(9, "0")))


def _fraction(nanos: int) -> str:
    return f".{nanos % SECOND:09d}".rstrip("0").rstrip(".")


def duration_text(duration: Duration) -> str:
    return f"{'-' if duration.nanos < 0 else ''}{abs(duration.nanos) // SECOND}{_fraction(abs(duration.nanos))}s"


def timestamp_text(timestamp: Timestamp) -> str:
    return f"{_local(timestamp, '0:0').isoformat()[:19]}{_fraction(timestamp.nanos)}Z"


def _local(timestamp: Timestamp, zone: str) -> datetime:
    moment = _EPOCH + timedelta(microseconds=timestamp.nanos // 1000)
    try:
        if offset := re.fullmatch(r"([+-]?)([0-9]{1,2}):([0-9]{1,2})", zone or "0:0"):
            shift = timedelta(hours=int(offset[2]), minutes=int(offset[3]))
            return moment - shift if offset[1] == "-" else moment + shift
        from zoneinfo import ZoneInfo

        if re.fullmatch(r"[A-Z][\w+-]{0,30}(/[A-Z][\w+-]{0,30}){0,2}", zone):
            return moment.astimezone(ZoneInfo(zone))
    except OverflowError:
        raise Fault("timestamp overflow") from None
    except (KeyError, ValueError, OSError):
        pass
    raise Fault(f"unknown time zone {zone[:40]!r}", "Write one such as 'Europe/Paris' or '+01:00'.")


def _field(read: Callable[[datetime], int], timestamp: Timestamp, zone: str = "") -> int:
    return read(_local(timestamp, zone))


def _count(unit: str, duration: Duration) -> int:
    return quotient(duration.nanos, _UNITS[unit])


_FIELDS: dict[str, Callable[[datetime], int]] = {
    "FullYear": lambda moment: moment.year,
    "Month": lambda moment: moment.month - 1,
    "Date": lambda moment: moment.day,
    "DayOfMonth": lambda moment: moment.day - 1,
    "DayOfWeek": lambda moment: moment.isoweekday() % 7,
    "DayOfYear": lambda moment: moment.timetuple().tm_yday - 1,
    "Hours": lambda moment: moment.hour,
    "Minutes": lambda moment: moment.minute,
    "Seconds": lambda moment: moment.second,
    "Milliseconds": lambda moment: moment.microsecond // 1000,
}

OVERLOADS = [
    overload("duration(string) -> duration", _duration, len),
    overload("timestamp(string) -> timestamp", parse_timestamp),
    overload("timestamp(int) -> timestamp", lambda seconds: _instant(seconds * SECOND)),
    overload("int(timestamp) -> int", lambda timestamp: timestamp.nanos // SECOND),
    overload("int(duration) -> int", lambda duration: duration.nanos),
    overload("string(timestamp) -> string", timestamp_text),
    overload("string(duration) -> string", duration_text),
    overload("+(duration, duration) -> duration", lambda a, b: _span(a.nanos + b.nanos)),
    overload("+(timestamp, duration) -> timestamp", lambda a, b: _instant(a.nanos + b.nanos)),
    overload("+(duration, timestamp) -> timestamp", lambda a, b: _instant(a.nanos + b.nanos)),
    overload("-(duration, duration) -> duration", lambda a, b: _span(a.nanos - b.nanos)),
    overload("-(timestamp, timestamp) -> duration", lambda a, b: _span(a.nanos - b.nanos)),
    overload("-(timestamp, duration) -> timestamp", lambda a, b: _instant(a.nanos - b.nanos)),
    *(
        overload(f"timestamp .get{name}({zone}) -> int", partial(_field, read))
        for name, read in _FIELDS.items()
        for zone in ("", "string")
    ),
    *(
        overload(f"duration .get{name}() -> int", partial(_count, unit))
        for name, unit in {"Hours": "h", "Minutes": "m", "Seconds": "s", "Milliseconds": "ms"}.items()
    ),
]

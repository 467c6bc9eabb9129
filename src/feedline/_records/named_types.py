"""Times, decimals and what else tables hold besides numbers and text, as a type's name and plain values."""

import sys
from collections.abc import Callable
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from importlib import import_module
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np

from feedline._errors import DataError


class _Form(NamedTuple):
    module: str
    parts: Callable[[Any], list[Any]]
    value: Callable[..., Any]
    """Takes the module, or None if it is not installed, and the parts."""


def taken_apart(value: Any) -> list[Any] | None:
    """None for any other type, even of the same name."""
    form = _FORMS.get(name := type(value).__name__)
    is_that_type = form and any(kind.__module__.partition(".")[0] == form.module for kind in type(value).__mro__)
    return [name, *form.parts(value)] if form and is_that_type else None


def put_together(name: str, *parts: Any) -> Any:
    """Only the modules of `_FORMS` are ever imported."""
    form = _FORMS[name]
    is_installed = sys.modules.get(form.module) or find_spec(form.module)
    return form.value(import_module(form.module) if is_installed else None, *parts)


def _zone_name(value: datetime) -> list[str]:
    """That of zoneinfo or pytz, if there is one. Release 0.1.0 stored only the offset, and reads past the name."""
    name = getattr(value.tzinfo, "key", None) or getattr(value.tzinfo, "zone", None)
    return [name] if isinstance(name, str) else []


def _zone(name: str) -> tzinfo:
    from zoneinfo import ZoneInfo

    return ZoneInfo(name)


def _datetime(_: Any, text: str, zone: str | None = None) -> Any:
    value = datetime.fromisoformat(text)
    if zone is None:
        return value
    # By the clock, since converting would move a time that the clocks skipped, and overflow in the years 1 and 9999.
    local = value.replace(tzinfo=_zone(zone))
    return next((each for each in (local, local.replace(fold=1)) if each.utcoffset() == value.utcoffset()), value)


def _ticks(value: Any) -> list[Any]:
    return [int(value.asm8.view(np.int64)), np.datetime_data(value.asm8.dtype)[0]]


def _timestamp_parts(value: Any) -> list[Any]:
    return [*_ticks(value), *(_zone_name(value) or [value.utcoffset().total_seconds()] if value.tzinfo else [])]


def _timestamp(pandas: Any, ticks: int, unit: Any, zone: str | float | None = None) -> Any:
    value = (pandas.Timestamp if pandas else _without_pandas)(np.datetime64(ticks, unit))
    if zone is None:
        return value
    return value.replace(tzinfo=UTC).astimezone(_zone(zone) if isinstance(zone, str) else timezone(timedelta(0, zone)))


def _timedelta(pandas: Any, ticks: int, unit: Any) -> Any:
    return (pandas.Timedelta if pandas else _without_pandas)(np.timedelta64(ticks, unit))


def _without_pandas(value: Any) -> Any:
    """As PyArrow does: the standard library's type, if that loses nothing."""
    if (rounded := value.astype(f"{value.dtype.kind}8[us]")) != value:
        raise DataError(f"The cache holds the time {value}, whose nanoseconds need pandas.\nInstall pandas.")
    return rounded.item()


def _text(value: Any) -> list[str]:
    return [str(value)]


_FORMS = {
    "date": _Form("datetime", _text, lambda module, text: module.date.fromisoformat(text)),
    "time": _Form("datetime", _text, lambda module, text: module.time.fromisoformat(text)),
    "datetime": _Form("datetime", lambda value: [value.isoformat(), *_zone_name(value)], _datetime),
    "timedelta": _Form(
        "datetime", lambda span: [(span.days, span.seconds, span.microseconds)], lambda _, n: timedelta(*n)
    ),
    "Decimal": _Form("decimal", _text, lambda module, text: module.Decimal(text)),
    "PosixPath": _Form("pathlib", _text, lambda module, text: module.PosixPath(text)),
    "UUID": _Form("uuid", _text, lambda module, text: module.UUID(text)),
    "Timestamp": _Form("pandas", _timestamp_parts, _timestamp),
    "Timedelta": _Form("pandas", _ticks, _timedelta),
    "NaTType": _Form("pandas", lambda _: [], lambda pandas: pandas and pandas.NaT),
}

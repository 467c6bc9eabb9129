"""What `torch.distributed.checkpoint` (DCP) needs of a state, whose keys vary with the ranks and a mix's sources.

DCP stores each nested key by itself, keeps one rank's value for a key that several ranks have, and loads only the keys
that the receiving state already has. It tells a `Stateful` neither that it is the caller nor what the checkpoint holds,
so both are read from the call stack, by public names. Without them DCP reports a missing key, and loads nothing wrong.
"""

import inspect
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from types import FrameType
from typing import Any

_Path = tuple[str | int, ...]
_VARYING = ("lanes", "mix")


def is_saving() -> bool:
    return _is_called_from("torch.distributed.checkpoint.state_dict_saver")


def is_loading() -> bool:
    return _is_called_from("torch.distributed.checkpoint.state_dict_loader")


class Template(dict[str, Any]):
    """A state for DCP to load into. When a `LoadPlanner` first walks it, it takes on the checkpoint's keys."""

    _is_shaped = False

    def items(self) -> Any:
        planning = (frame.f_locals for frame in _callers() if frame.f_code.co_name == "set_up_planner")
        if not self._is_shaped and (arguments := next(planning, None)):
            self._is_shaped = True
            stored = getattr(arguments.get("metadata"), "planner_data", None) or {}
            if here := next(self._paths_in(arguments.get("state_dict")), None):
                self._take_keys([path[len(here) :] for path in stored.values() if path[: len(here)] == here])
        return super().items()

    def _paths_in(self, value: Any, path: _Path = ()) -> Iterator[_Path]:
        if value is self:
            yield path
        elif isinstance(value, Mapping):
            for key in value:
                yield from self._paths_in(value[key], (*path, str(key)))
        elif isinstance(value, list):
            for index, item in enumerate(value):
                yield from self._paths_in(item, (*path, index))

    def _take_keys(self, paths: Sequence[_Path]) -> None:
        if isinstance(stored := _blank(paths), dict) and "order_version" in stored:
            for key in _VARYING:
                self.pop(key, None)
                self.update({key: stored[key]} if key in stored else {})


def _blank(paths: Sequence[_Path]) -> Any:
    """Nested dicts and lists that hold None at each of the paths."""
    inside: dict[Any, list[_Path]] = defaultdict(list)
    for path in filter(None, paths):
        inside[path[0]].append(path[1:])
    if not inside:
        return None if paths else {}  # DCP stores nothing for an empty dict.
    if all(isinstance(key, int) for key in inside):
        return [_blank(inside[index]) for index in range(max(inside) + 1)]
    return {key: _blank(rest) for key, rest in inside.items()}


def _is_called_from(module: str) -> bool:
    return any(frame.f_globals.get("__name__") == module for frame in _callers())


def _callers() -> Iterator[FrameType]:
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        yield frame

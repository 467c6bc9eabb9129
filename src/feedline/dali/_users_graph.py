"""The graph that a user passes as `pipeline=`."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from feedline._errors import DataError
from feedline.dali._graph import Graph, Hardware, Inputs

Definition = Callable[..., Mapping[str, Any]]

_FORM = 'a plain function from fields to a dict of DALI nodes, such as `def graph(image): return {"image": ...}`'


def require_definition(pipeline: object) -> None:
    if not callable(pipeline) or hasattr(pipeline, "_is_pipeline_def"):
        raise TypeError(
            f"pipeline must be {_FORM}.\nLeave out @pipeline_def and the reader: the loader builds and feeds the "
            "graph. To keep your reader, wrap its iterator in feedline.dali.Batches."
        )


class UsersGraph(Graph):
    """Feeds the fields that the function's parameters name, and puts its results in the batch."""

    def __init__(self, define: Definition, hardware: Hardware) -> None:
        super().__init__(hardware)
        self._function = define
        self._parameters = inspect.signature(define).parameters

    def __call__(self, batch: Any, seed: int) -> Any:
        inputs = self._inputs(batch)
        try:
            return {**batch, **self._run(inputs, seed)}
        except RuntimeError as error:
            raise next(self._rejections(inputs, seed), error) from None

    def _inputs(self, batch: Any) -> Inputs:
        if not isinstance(batch, Mapping):
            raise DataError(
                f"pipeline= needs dicts, and this batch is a {type(batch).__name__}.\nMake them with map()."
            )
        wanted = [
            name
            for name, parameter in self._parameters.items()
            if name != "device" and (name in batch or parameter.default is parameter.empty)
        ]
        if not wanted or any(name not in batch for name in wanted):
            raise DataError(
                f"The pipeline takes {wanted}, and the batch has {list(batch)}.\n"
                "Name its parameters after the fields that it needs, or rename() those."
            )
        return {name: _samples(name, batch[name]) for name in wanted}

    def _define(self, sources: dict[str, Any]) -> Mapping[str, Any]:
        device = {"device": self._hardware.decoder} if "device" in self._parameters else {}
        outputs = self._function(**sources, **device)
        if not isinstance(outputs, Mapping):
            raise TypeError(f"The pipeline returned a {type(outputs).__name__}.\nMake it {_FORM}.")
        return outputs


def _samples(name: str, values: Any) -> Any:
    """Bytes and text become vectors of uint8, and floats float32, which is what DALI's arguments take."""
    if isinstance(values, list) and all(isinstance(value, bytes | str) for value in values):
        encoded = (value.encode(errors="surrogateescape") if isinstance(value, str) else value for value in values)
        return [np.frombuffer(value, np.uint8) for value in encoded]
    if isinstance(values, list):
        return [_numbers(name, value) for value in values]
    return _numbers(name, values)


def _numbers(name: str, value: Any) -> Any:
    array = np.asarray(value, order="C")
    if array.dtype.kind not in "biuf":
        raise DataError(f"DALI takes bytes, text and numbers, and {name!r} holds others.\nConvert it with map().")
    return array.astype(np.float32) if array.dtype == np.float64 else array

"""DALI's half of `Decode`."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from nvidia.dali import fn, types

from feedline.dali._graph import Graph, Hardware, Inputs, Rejected
from feedline.vision._encoded_crop import EncodedCrop
from feedline.vision._faults import BadImage
from feedline.vision._geometry import Axis
from feedline.vision._operation import DecodeOperation
from feedline.vision._pillow_steps import fill_of
from feedline.vision._pillow_views import make_views
from feedline.vision._settings import Drawn, Settings
from feedline.vision._steps import STEP, Interpolation

_DTYPES = {"uint8": types.UINT8, "float16": types.FLOAT16, "float32": types.FLOAT, "bfloat16": types.FLOAT}
_FILTERS = {
    Interpolation.NEAREST: (types.INTERP_NN, 1),
    Interpolation.BILINEAR: (types.INTERP_LINEAR, 1),
    Interpolation.BICUBIC: (types.INTERP_CUBIC, 2),
    Interpolation.LANCZOS: (types.INTERP_LANCZOS3, 3),
}
"""DALI's name for each, and how many pixels it reaches."""


def checked_settings(decode: DecodeOperation) -> Settings:
    """Raises if the operation has a part that the graph lacks."""
    view, annotations = decode.settings.views[0], decode.annotations
    lacking = ["Views"] * decode.gives_tuples + [type(each).__name__ for each in view.augment]
    lacking += [f"{name}=" for name in ("masks", "boxes") if getattr(annotations, name)]
    if lacking:
        raise ValueError(
            f"feedline.dali.Loader cannot do {', '.join(lacking)}.\n"
            "Use feedline.torch.Loader, or write it in DALI's operators and pass the graph as pipeline=."
        )
    return decode.settings


class DecodeGraph(Graph):
    """Turns the `EncodedCrop` images in a batch into pixels. It has no random operator: every choice is an input."""

    def __init__(self, settings: Settings, hardware: Hardware) -> None:
        super().__init__(hardware)
        self._settings, self._view = settings.as_uint8(), settings.views[0]
        self._format = self._view.format
        self._filter, self._reach = _FILTERS[self._view.interpolation]

    def __call__(self, batch: Any, seed: int) -> Any:
        if isinstance(batch, Mapping):
            return {key: self(value, seed) for key, value in batch.items()}
        if not (isinstance(batch, list) and batch and isinstance(batch[0], EncodedCrop)):
            return batch
        try:
            pixels = self._run(_inputs(batch, self._reach), seed)["pixels"]
        except RuntimeError:
            pixels = self._run(_inputs(self._repaired(batch, seed), self._reach), seed)["pixels"]
        dtype = getattr(torch, self._format.name)  # DALI has no bfloat16.
        return [image.to(dtype) for image in pixels] if isinstance(pixels, list) else pixels.to(dtype)

    def _repaired(self, images: Sequence[EncodedCrop], seed: int) -> list[EncodedCrop]:
        """Decodes with Pillow the images that DALI rejects, as is done for those that the native decoder rejects."""
        repaired = list(images)
        for rejected in self._rejections(_inputs(images, self._reach), seed):
            if not (image := images[rejected.index]).draws:
                raise rejected
            try:
                (pixels,), _ = make_views(
                    image.data, self._settings, [Drawn(np.array(image.draws), np.zeros((0, STEP)))]
                )
            except BadImage as fault:
                raise Rejected(rejected.index, fault.args[0]) from None
            repaired[rejected.index] = EncodedCrop.finished(pixels)
        return repaired

    def _define(self, sources: dict[str, Any]) -> Mapping[str, Any]:
        images = fn.decoders.image_slice(
            sources["data"],
            start=sources["first"],
            end=sources["last"],
            axis_names="HW",
            device=self._hardware.decoder,
            adjust_orientation=False,  # The placement includes the orientation.
            jpeg_fancy_upsampling=True,
            hw_decoder_load=1.0,  # Below 1, an image's decoder would depend on the rest of its batch.
        )
        images = fn.resize(
            images, size=sources["size"], roi_start=sources["begin"], roi_end=sources["end"], interp_type=self._filter
        )
        if sources["transposed"]:
            images = fn.transpose(images, perm=[1, 0, 2], transpose_layout=False)
        scale, bias = np.array(self._format.scale), np.array(self._format.bias)
        mean, std = ([0.0], [1.0]) if self._format.name == "uint8" else (list(-bias / scale), list(1 / scale))
        options: dict[str, Any] = {"mean": mean, "std": std, "dtype": _DTYPES[self._format.name]}
        framing = self._view.framing  # DALI's AutoGraph cannot convert a function that holds `:=`.
        if framing.crop == "pad":
            fill = (np.array(fill_of(self._view)) - mean) / std
            options |= {"crop": (framing.height, framing.width), "rounding": "truncate"}
            options |= {"out_of_bounds_policy": "pad", "fill_values": fill.tolist()}
        return {"pixels": fn.crop_mirror_normalize(images, **options)}


def _inputs(images: Sequence[EncodedCrop], reach: int) -> Inputs:
    spans = np.array(
        [(_span(each.placement.y, each.height, reach), _span(each.placement.x, each.width, reach)) for each in images]
    )
    first, last, begin, end, size = spans.transpose(2, 0, 1)  # Each is (images, 2).
    return {
        "data": [np.frombuffer(image.data, np.uint8) for image in images],
        "first": first.astype(np.int32, order="C"),
        "last": last.astype(np.int32, order="C"),
        "begin": begin.astype(np.float32, order="C"),
        "end": end.astype(np.float32, order="C"),
        "size": size.astype(np.float32, order="C"),
        "transposed": np.array([image.placement.transposed for image in images]),
    }


def _span(axis: Axis, length: int, reach: int) -> tuple[float, ...]:
    """The range to decode, with the filter's margin; the crop within it, reversed for a flip; the output size."""
    margin = reach * max(1, (axis.end - axis.begin) / axis.size)
    first, last = max(0, math.floor(axis.begin - margin)), min(length, math.ceil(axis.end + margin))
    begin, end = (axis.end, axis.begin) if axis.reversed else (axis.begin, axis.end)
    return first, last, begin - first, end - first, axis.size

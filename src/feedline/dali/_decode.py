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
from feedline.vision._pillow import Decoder
from feedline.vision._pixels import Settings

_DTYPES = {"uint8": types.UINT8, "float16": types.FLOAT16, "float32": types.FLOAT, "bfloat16": types.FLOAT}


class DecodeGraph(Graph):
    """Turns the `EncodedCrop` images in a batch into pixels. It has no random operator: every choice is an input."""

    def __init__(self, settings: Settings, hardware: Hardware) -> None:
        super().__init__(hardware)
        self._format = settings.format
        self._pillow = Decoder(settings.framing, settings.exif, settings.dct_scaling, settings.max_pixels)

    def __call__(self, batch: Any, seed: int) -> Any:
        if isinstance(batch, Mapping):
            return {key: self(value, seed) for key, value in batch.items()}
        if not (isinstance(batch, list) and batch and isinstance(batch[0], EncodedCrop)):
            return batch
        try:
            pixels = self._run(_inputs(batch), seed)["pixels"]
        except RuntimeError:
            pixels = self._run(_inputs(self._repaired(batch, seed)), seed)["pixels"]
        dtype = getattr(torch, self._format.name)  # DALI has no bfloat16.
        return [image.to(dtype) for image in pixels] if isinstance(pixels, list) else pixels.to(dtype)

    def _repaired(self, images: Sequence[EncodedCrop], seed: int) -> list[EncodedCrop]:
        """Decodes with Pillow the images that DALI rejects, as is done for those that the native decoder rejects."""
        repaired = list(images)
        for rejected in self._rejections(_inputs(images), seed):
            if not (image := images[rejected.index]).draws:
                raise rejected
            try:
                repaired[rejected.index] = EncodedCrop.finished(self._pillow.decode(image.data, image.draws))
            except BadImage as fault:
                raise Rejected(rejected.index, fault.args[0]) from None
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
        images = fn.resize(images, size=sources["size"], roi_start=sources["begin"], roi_end=sources["end"])
        if sources["transposed"]:
            images = fn.transpose(images, perm=[1, 0, 2], transpose_layout=False)
        scale, bias = np.array(self._format.scale), np.array(self._format.bias)
        mean, std = ([0.0], [1.0]) if self._format.name == "uint8" else (list(-bias / scale), list(1 / scale))
        return {"pixels": fn.crop_mirror_normalize(images, mean=mean, std=std, dtype=_DTYPES[self._format.name])}


def _inputs(images: Sequence[EncodedCrop]) -> Inputs:
    spans = np.array(
        [(_span(image.placement.y, image.height), _span(image.placement.x, image.width)) for image in images]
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


def _span(axis: Axis, length: int) -> tuple[float, ...]:
    """The range to decode, with the filter's margin; the crop within it, reversed for a flip; the output size."""
    reach = max(1, (axis.end - axis.begin) / axis.size)
    first, last = max(0, math.floor(axis.begin - reach)), min(length, math.ceil(axis.end + reach))
    begin, end = (axis.end, axis.begin) if axis.reversed else (axis.begin, axis.end)
    return first, last, begin - first, end - first, axis.size

"""Decodes one task's images, divided among the back ends and the threads."""

from collections import deque
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from feedline._ops.operation import Context
from feedline.vision._backend import backend
from feedline.vision._faults import BadImage, oversized, truncated, unreadable
from feedline.vision._format import Format
from feedline.vision._geometry import DRAWS, Framing
from feedline.vision._inputs import Input


class Settings(NamedTuple):
    """A `Decode`'s options, in the form that every back end takes."""

    framing: Framing
    format: Format
    exif: bool
    dct_scaling: bool
    max_pixels: int

    @property
    def is_random(self) -> bool:
        return self.framing.crop == "random" or self.framing.flip

    def draws(self, count: int, context: Context) -> NDArray[np.float64]:
        return self.framing.draw(context.keys()) if self.is_random else np.zeros((count, DRAWS))

    def as_uint8(self) -> "Settings":
        return self._replace(format=Format.of("uint8"))


def decode_images(settings: Settings, images: Sequence[Input], context: Context) -> NDArray[Any] | list[NDArray[Any]]:
    """The decoded images as one array, or as a list if there is no crop. Raises for the first bad image."""
    return _Images(settings, images, context).run()


class _Images:
    def __init__(self, settings: Settings, images: Sequence[Input], context: Context) -> None:
        self._settings, self._images, self._context = settings, images, context
        self._faults: dict[int, Exception] = {}
        framing, count = settings.framing, len(images)
        self._draws = settings.draws(count, context)
        self._out: NDArray[Any] | list[Any] = (
            context.workspace.empty((count, 3, framing.height, framing.width), settings.format.dtype)
            if framing.crop
            else [None] * count
        )

    def run(self) -> NDArray[Any] | list[NDArray[Any]]:
        left = range(len(self._images)) if backend() == "pillow" else self._run_native()
        if left:
            self._run_pillow(left)
        if self._faults:
            index = min(self._faults)
            fault = self._faults[index]
            if isinstance(fault, MemoryError):
                raise MemoryError(f"{self._context.locate(index)}: no memory to decode the image.")
            raise fault.at(self._context.locate(index)) if isinstance(fault, BadImage) else fault
        return self._out

    def _run_native(self) -> list[int]:
        """Decodes what the native back end can, and returns the indexes of the images left for Pillow."""
        from feedline.vision._native import Job, Outcome

        settings = self._settings
        job = Job(
            self._images,
            self._draws,
            self._out.view(np.uint8) if isinstance(self._out, np.ndarray) else None,
            settings.framing,
            settings.format,
            exif=settings.exif,
            dct_scaling=settings.dct_scaling,
            max_pixels=settings.max_pixels,
            avx2=backend() == "avx2",
        )
        self._context.workspace.together(job.run)

        left = []
        for index, outcome, code, width, height in job.failures():
            match outcome:
                case Outcome.UNSUPPORTED:
                    left.append(index)
                case Outcome.UNREADABLE:
                    self._faults[index] = unreadable(code, str(self._images[index]))
                case Outcome.TRUNCATED:
                    self._faults[index] = truncated()
                case Outcome.OVERSIZED:
                    self._faults[index] = oversized(width, height, settings.max_pixels)
                case Outcome.OUT_OF_MEMORY:
                    self._faults[index] = MemoryError()
        if isinstance(self._out, list):
            for index in set(range(len(self._out))).difference(left, self._faults):
                self._out[index] = job.take(index).view(settings.format.dtype)
        return left

    def _run_pillow(self, indices: Iterable[int]) -> None:
        from feedline.vision._pillow import Decoder

        settings = self._settings
        decoder = Decoder(settings.framing, settings.exif, settings.dct_scaling, settings.max_pixels)
        supply = deque(indices)

        def work() -> None:
            while True:
                try:
                    index = supply.popleft()
                except IndexError:  # Checking for an empty supply first would race with the other threads.
                    return
                try:
                    pixels = decoder.decode(self._images[index], self._draws[index].tolist())
                    self._out[index] = settings.format.convert(pixels)
                except (BadImage, OSError, MemoryError) as fault:
                    self._faults[index] = fault

        self._context.workspace.together(work)

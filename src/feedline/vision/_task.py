"""One task's images, shared out between the back ends and the threads."""

from collections import deque
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from feedline._ops.operation import Context
from feedline.vision._backend import backend
from feedline.vision._faults import BadImage, oversized, truncated, unreadable
from feedline.vision._inputs import Input

if TYPE_CHECKING:
    from feedline.vision._decode import Decode


class Task:
    def __init__(self, decode: "Decode", images: Sequence[Input], context: Context) -> None:
        self._decode, self._images, self._context = decode, images, context
        self._faults: dict[int, Exception] = {}
        framing, count = decode._framing, len(images)
        self._draws = decode._draws(count, context)
        self._out: NDArray[Any] | list[Any] = (
            context.workspace.empty((count, 3, framing.height, framing.width), decode._format.dtype)
            if framing.crop
            else [None] * count
        )

    def run(self) -> NDArray[Any] | list[NDArray[Any]]:
        """One array of all the images, or with no crop a list. Of several bad images, it raises for the first."""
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
        """Returns the images that are left for Pillow."""
        from feedline.vision._native import Job, Outcome

        decode = self._decode
        job = Job(
            self._images,
            self._draws,
            self._out.view(np.uint8) if isinstance(self._out, np.ndarray) else None,
            decode._framing,
            decode._format,
            exif=decode.exif,
            dct_scaling=decode.dct_scaling,
            max_pixels=decode.max_pixels,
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
                    self._faults[index] = oversized(width, height, decode.max_pixels)
                case Outcome.OUT_OF_MEMORY:
                    self._faults[index] = MemoryError()
        if isinstance(self._out, list):
            for index in set(range(len(self._out))).difference(left, self._faults):
                self._out[index] = job.take(index).view(decode._format.dtype)
        return left

    def _run_pillow(self, indices: Iterable[int]) -> None:
        from feedline.vision._pillow import Decoder

        decode = self._decode
        decoder = Decoder(decode._framing, decode.exif, decode.dct_scaling, decode.max_pixels)
        supply = deque(indices)

        def work() -> None:
            while (index := _take(supply)) is not None:
                try:
                    pixels = decoder.decode(self._images[index], self._draws[index].tolist())
                    self._out[index] = decode._format.convert(pixels)
                except (BadImage, OSError, MemoryError) as fault:
                    self._faults[index] = fault

        self._context.workspace.together(work)


def _take(supply: deque[int]) -> int | None:
    with suppress(IndexError):  # Asking first would race with the other threads.
        return supply.popleft()
    return None

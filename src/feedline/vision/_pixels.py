"""Decodes one task's images, divided among the back ends and the threads."""

from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from feedline._ops.operation import Context
from feedline.vision._backend import backend
from feedline.vision._faults import BadImage, oversized, truncated, unreadable
from feedline.vision._geometry import Stored
from feedline.vision._inputs import Input, distinct
from feedline.vision._settings import Drawn, Settings, View

Pixels = NDArray[Any] | list[Any]
"""One view of every record: one array, or a list if the view has no crop."""


class Decoded(NamedTuple):
    views: list[Pixels]
    drawn: list[Drawn]
    stored: Callable[[int], Stored]
    """The size and orientation of a record's image."""


def decode_images(settings: Settings, images: Sequence[Input], context: Context) -> Decoded:
    """Every view of every image. Raises for the first bad one."""
    task = _Task(settings, images, context)
    stored = task.by_pillow(range(len(images))) if backend() == "pillow" else task.natively()
    if task.faults:
        fault = task.faults[record := min(task.faults)]
        if isinstance(fault, MemoryError):
            raise MemoryError(f"{context.locate(record)}: no memory to decode the image.")
        raise fault.at(context.locate(record), images[record]) if isinstance(fault, BadImage) else fault
    return Decoded(task.views, task.drawn, stored)


def narrowed(context: Context, rows: list[int]) -> Context:
    """The context for decoding only these records."""
    return replace(context, keys=lambda: context.keys()[rows], locate=lambda index: context.locate(rows[index]))


class _Task:
    def __init__(self, settings: Settings, images: Sequence[Input], context: Context) -> None:
        self._settings, self._images, self._workspace = settings, images, context.workspace
        self._stored: dict[int, Stored] = {}
        self.faults: dict[int, Exception] = {}
        self.drawn = settings.draw(len(images), context)
        self.views = list(map(self._empty, settings.views))

    def natively(self) -> Callable[[int], Stored]:
        """Pillow only decodes what libjpeg-turbo cannot. Records that have one image share its decode."""
        from feedline.vision._native import Job, Outcome

        settings, (firsts, image_of) = self._settings, distinct(self._images)
        batches = [out.view(np.uint8) if isinstance(out, np.ndarray) else None for out in self.views]
        job = Job(
            [self._images[record] for record in firsts],
            image_of,
            [(view, *drawn, batch) for view, drawn, batch in zip(settings.views, self.drawn, batches, strict=True)],
            exif=settings.exif,
            dct_scaling=settings.dct_scaling,
            max_pixels=settings.max_pixels,
            avx2=backend() == "avx2",
        )
        self._workspace.together(job.run)
        left = {image for image, outcome, *_ in job.failures() if outcome is Outcome.UNSUPPORTED}
        if left and settings.is_plain:  # Pillow's resize rounds in its own way.
            self.by_pillow(record for record, image in enumerate(image_of) if image in left)
        elif left:
            from feedline.vision._pillow import read_rgb

            self._share_out(
                (firsts[image] for image in left),
                lambda record: job.finish(image_of[record], *read_rgb(self._images[record], settings)),
            )

        for image, outcome, code, width, height in job.failures():
            match outcome:
                case Outcome.UNREADABLE:
                    self.faults[firsts[image]] = unreadable(code, str(self._images[firsts[image]]))
                case Outcome.TRUNCATED:
                    self.faults[firsts[image]] = truncated()
                case Outcome.OVERSIZED:
                    self.faults[firsts[image]] = oversized(width, height, settings.max_pixels)
                case Outcome.OUT_OF_MEMORY:
                    self.faults[firsts[image]] = MemoryError()
        for number, (view, out) in enumerate(zip(settings.views, self.views, strict=True)):
            if isinstance(out, list) and not self.faults:
                for record in [record for record, pixels in enumerate(out) if pixels is None]:
                    out[record] = job.take(number, record).view(view.format.dtype)
        return lambda record: self._stored.get(record) or Stored(*job.stored(image_of[record]))

    def by_pillow(self, records: Iterable[int]) -> Callable[[int], Stored]:
        from feedline.vision._pillow_views import make_views

        def decode(record: int) -> None:
            drawn = [Drawn(crops[record], steps[record]) for crops, steps in self.drawn]
            made, self._stored[record] = make_views(self._images[record], self._settings, drawn)
            for view, out, pixels in zip(self._settings.views, self.views, made, strict=True):
                out[record] = view.format.convert(pixels)

        self._share_out(records, decode)
        return self._stored.__getitem__

    def _empty(self, view: View) -> Pixels:
        count, framing = len(self._images), view.framing
        if framing.crop is None:
            return [None] * count
        return self._workspace.empty((count, 3, framing.height, framing.width), view.format.dtype)

    def _share_out(self, records: Iterable[int], decode: Callable[[int], None]) -> None:
        """Calls `decode` once for each record, on all the threads that are spare, and notes what fails."""
        supply = deque(records)

        def work() -> None:
            while True:
                try:
                    record = supply.popleft()
                except IndexError:  # Checking for an empty supply first would race with the other threads.
                    return
                try:
                    decode(record)
                except (BadImage, OSError, MemoryError) as fault:
                    self.faults[record] = fault

        self._workspace.together(work)

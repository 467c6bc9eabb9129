"""From decoded frames to one clip, by the same back ends as images."""

from dataclasses import replace
from typing import Any

import numpy as np
from av.video.frame import VideoFrame
from av.video.reformatter import VideoReformatter
from numpy.typing import NDArray

from feedline._sources.media_file import BadMedia
from feedline.vision._backend import backend
from feedline.vision._settings import Drawn, Settings

_ORIENTATIONS = {
    (1, 0, 0, 1): 1,
    (-1, 0, 0, 1): 2,
    (-1, 0, 0, -1): 3,
    (1, 0, 0, -1): 4,
    (0, 1, 1, 0): 5,
    (0, 1, -1, 0): 6,
    (0, -1, -1, 0): 7,
    (0, -1, 1, 0): 8,
}
"""EXIF's number for the signs of a display matrix."""


class ClipWriter:
    """Writes frames into `clip` as they are decoded, so that only one is ever held as RGB at its full size."""

    def __init__(self, settings: Settings, drawn: Drawn, frames: int, clip: NDArray[Any] | None) -> None:
        """`drawn` has one row. With no crop there is no `clip` yet, since the first frame decides its shape."""
        self._settings, self._drawn, self._frames, self._clip = settings, drawn, frames, clip
        self._reformatter = VideoReformatter()
        self._view, self._orientation, self._written = settings.views[0], 1, 0

    def write(self, index: int, frame: VideoFrame) -> None:
        if not index:
            self._start(frame)
        assert self._clip is not None
        rgb = np.ascontiguousarray(self._reformatter.reformat(frame, format="rgb24", threads=1).to_ndarray(), np.uint8)
        (self._by_pillow if backend() == "pillow" else self._natively)(rgb, self._clip[index : index + 1])
        self._written = index + 1

    def finished(self) -> NDArray[Any]:
        """The clip, with its last frame repeated if the video was too short."""
        assert self._clip is not None
        self._clip[self._written :] = self._clip[self._written - 1]
        return self._clip

    def _start(self, frame: VideoFrame) -> None:
        self._orientation = _orientation(frame) if self._settings.exif else 1
        [view] = self._settings.views
        if view.framing.crop is None:
            crop = self._drawn.crops[0].tolist()
            width, height = view.framing.place(crop, frame.width, frame.height, self._orientation).size
            if width * height * self._frames > self._settings.max_pixels:
                raise BadMedia(f"a clip of {width} x {height} frames is over Decode's max_pixels", "Crop it")
            self._view = replace(view, framing=replace(view.framing, crop="stretch", width=width, height=height))
            self._clip = np.empty((self._frames, 3, height, width), view.format.dtype)

    def _natively(self, rgb: NDArray[np.uint8], out: NDArray[Any]) -> None:
        from feedline.vision._native import Job

        job = Job(
            [None],
            [0],
            [(self._view, *self._drawn, out.view(np.uint8))],
            exif=False,
            dct_scaling=False,
            max_pixels=self._settings.max_pixels,
            avx2=backend() == "avx2",
        )
        job.finish(0, rgb, self._orientation)
        if job.failures():  # The size was checked when the frame was decoded.
            raise MemoryError("No memory to resize a frame.")

    def _by_pillow(self, rgb: NDArray[np.uint8], out: NDArray[Any]) -> None:
        from feedline.vision._pillow_views import make_views

        upright = rgb.transpose(1, 0, 2) if self._orientation >= 5 else rgb
        upright = upright[:, ::-1] if self._orientation in (2, 3, 6, 7) else upright
        upright = upright[::-1] if self._orientation in (3, 4, 7, 8) else upright
        drawn = Drawn(self._drawn.crops[0], self._drawn.steps[0])
        [pixels], _ = make_views(upright, self._settings._replace(views=(self._view,)), [drawn])
        out[0] = self._view.format.convert(pixels)


def _orientation(frame: VideoFrame) -> int:
    """The quarter turn or mirror image that is nearest to the frame's display matrix."""
    if (matrix := frame.side_data.get("DISPLAYMATRIX")) is None:
        return 1
    a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
    nearest = (a, 0, 0, d) if abs(a) >= abs(b) else (0, b, c, 0)
    return _ORIENTATIONS.get(tuple(np.sign(nearest).tolist()), 1)

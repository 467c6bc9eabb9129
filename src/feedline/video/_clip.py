"""`Clip`: the options that turn a record's video into frames, and the operation behind them."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import partial
from typing import Any, Literal, cast

from numpy.typing import NDArray

from feedline._arguments import one_of, whole_number
from feedline._ops.media import for_each, media_of, with_fields
from feedline._ops.operation import BuiltInOperation, Context, Halves, Target, operation_of
from feedline._ops.record_map import RecordMap
from feedline._ops.root import Root, checked_root
from feedline._plan.keys import subkeys, uniform
from feedline._records.columns import Column, as_columns
from feedline._records.needs import Needs
from feedline._sources.media_file import File, as_file
from feedline._storage.paths import PathLike
from feedline._workers.workspace import Workspace
from feedline.video._opening import Video
from feedline.video._pixels import ClipWriter
from feedline.video._seeking import decode_chosen
from feedline.vision._buckets import BucketedDecode
from feedline.vision._decode import Decode
from feedline.vision._format import UINT8
from feedline.vision._operation import DecodeOperation
from feedline.vision._settings import Drawn, Settings

Start = Literal["center", "random"]

STUCK_SECONDS = 10.0
"""The CPU time that one packet may take. The largest frames take a second or so."""


@dataclass(frozen=True)
class Clip(RecordMap):
    """Decodes a part of the video in `record[key]` into RGB shaped (frames, 3, height, width).

    The frames are those that decoding the whole file in order gives, turned upright. Decoding starts at the key frame
    before the clip and stops at its end. Every random choice depends only on the seed, the epoch and the record.

    Args:
        frames: The number of frames. If the video is too short, the clip ends in copies of the last one that it has.
        decode: The crop, augmentations and normalising, which are drawn once and applied to every frame.
        stride: Take every `stride`th frame. It counts frames, whatever the frame rate.
        start: `"center"` takes the middle of the video. `"random"` takes any place where the clip fits.
        key: The field that holds a path, a file's bytes, or a Hugging Face dict of these.
        root: The folder or URL that relative names start from.
        storage_options: For a `root` in a bucket, as for the sources.
    """

    frames: int
    decode: Decode
    stride: int = 1
    start: Start = "center"
    key: str = "video"
    root: PathLike | None = None
    _: KW_ONLY
    storage_options: Mapping[str, Any] | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        vars(self).update(frames=whole_number("frames", self.frames), stride=whole_number("stride", self.stride))
        one_of("start", self.start, Start)
        if not isinstance(self.key, str):
            raise TypeError(f"key must be the name of one field, not {self.key!r}.")
        if not isinstance(self.decode, Decode):
            raise TypeError(f"decode takes a feedline.vision.Decode, as in Clip(16, Decode(224)), not {self.decode!r}.")
        images = cast(DecodeOperation, operation_of(self.decode))
        if isinstance(images, BucketedDecode) or images.annotations.fields:
            raise ValueError("Clip cannot take a Decode with a list of sizes, masks or boxes.\nLeave them out.")
        if images.root or images.key not in ("image", self.key):
            raise ValueError("Clip finds the video, and its Decode sees only frames.\nGive key= and root= to Clip.")
        # Only the `Root` keeps the credentials.
        vars(self).update(root=checked_root(self.root, self.storage_options), storage_options=None)

    def _operation(self) -> "ClipOperation":
        images = cast(DecodeOperation, operation_of(self.decode))
        return ClipOperation(self, images.settings, images.options, cast(Root | None, self.root))


@dataclass(frozen=True)
class ClipOperation(BuiltInOperation):
    public: Clip
    settings: Settings
    options: str
    """The identity of its `Decode`."""
    root: Root | None

    tag = "Clip"
    needs_process = True  # FFmpeg may crash or hang on a damaged file.

    @property
    def identity(self) -> object:
        clip = self.public
        return [
            self.tag,
            clip.frames,
            self.options,
            clip.stride,
            clip.start,
            clip.key,
            self.root and self.root.identity,
        ]

    @property
    def left_out(self) -> str | None:
        return f"the files under {self.root.name}" if self.root else None

    @property
    def writes(self) -> tuple[str]:
        return (self.public.key,)

    @property
    def is_random(self) -> bool:
        return self.public.start == "random" or self.settings.is_random

    def needs(self, after: Needs) -> Needs:
        return after.plus(self.writes)

    def split(self, target: Target) -> Halves | None:
        """For tensors the workers stop at uint8 pixels."""
        if target != "tensors" or (format := self.settings.views[0].format).name == UINT8.name:
            return None
        return Halves(replace(self, settings=self.settings.as_uint8()), format, self.public.key)

    def apply(self, records: Sequence[Any], context: Context) -> Sequence[Any]:
        key = self.public.key
        clips = self._clips(media_of(records, key, partial(as_file, noun="a video"), self.root, context), context)
        return with_fields(as_columns(records) or records, {key: clips}, key)

    def _clips(self, videos: Mapping[int, File], context: Context) -> Column:
        """One array, or a list if there is no crop."""
        clip, workspace, count, [view] = self.public, context.workspace, len(videos), self.settings.views
        shape = (count, clip.frames, 3, view.framing.height, view.framing.width)
        batch = None if view.framing.crop is None else workspace.empty(shape, view.format.dtype)
        [(crops, steps)] = self.settings.draw(count, context)
        places = uniform(subkeys(context.keys(), "start"), 1)[:, 0].tolist() if clip.start == "random" else None

        def decode(n: int) -> NDArray[Any]:
            drawn = Drawn(crops[n : n + 1], steps[n : n + 1])
            writer = ClipWriter(self.settings, drawn, clip.frames, None if batch is None else batch[n])
            progress = partial(_progress, workspace, context.indexes[n])
            try:
                with Video.opened(videos[n], self.settings.max_pixels, progress) as video:
                    decode_chosen(video, partial(self._chosen, places[n] if places else None), writer.write)
            finally:
                workspace.limit_cpu(0)
            return writer.finished()

        clips = for_each(decode, range(count), context, videos)
        return clips if batch is None else batch

    def _chosen(self, place: float | None, count: int) -> range:
        """The clip's frames among `count`. `place` is a random number below 1, or None for the centre."""
        span = (self.public.frames - 1) * self.public.stride + 1
        spare = max(count - span, 0)
        first = spare // 2 if place is None else int(place * (spare + 1))
        return range(first, min(first + span, count), self.public.stride)


def _progress(workspace: Workspace, record: int) -> None:
    workspace.beat(record)
    workspace.limit_cpu(STUCK_SECONDS)

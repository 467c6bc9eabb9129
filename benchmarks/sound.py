"""Batches of speech by duration: feedline, a bare loop over soundfile and soxr, and Lhotse.

    python benchmarks/sound.py SPEECH [--clips 1000] [--rounds 9] [--formats flac mp3] [--folder build/sound]

SPEECH is any recording. Clips of 2 to 20 s are cut from it and written as 16 kHz FLAC, as LibriSpeech is, and as
48 kHz MP3, as Common Voice is. Each contender makes one epoch of padded 16 kHz batches of at most 200 s, with their
lengths. The bare loop is given feedline's batches, so it plans nothing. They take turns, and figures are the medians of
the rounds, in CPU time over all processes. Files are in the page cache, workers have started, and feedline's durations
and Lhotse's manifest are already stored.
"""

import argparse
import os
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
import soundfile
import soxr
from cpu_time import measured

import feedline as fl
from feedline.audio import Decode

RATE, BUDGET = 16000, 200
CORPORA = {"flac": 16000, "mp3": 48000}

Batches = Iterable[tuple[np.ndarray, np.ndarray]]


def write_clips(speech: Path, folder: Path, suffix: str, count: int) -> Path:
    rate, root = CORPORA[suffix], folder / f"{speech.stem}-{suffix}-{count}"
    if not (root / "done").exists():
        root.mkdir(parents=True, exist_ok=True)
        samples, own_rate = soundfile.read(speech, dtype="float32", always_2d=True)
        samples, rng = soxr.resample(samples.mean(axis=1), own_rate, rate), np.random.default_rng(0)
        for n, seconds in enumerate(rng.uniform(2, 20, count)):
            clip = np.resize(np.roll(samples, rng.integers(len(samples))), int(seconds * rate))
            soundfile.write(root / f"{n:06}.{suffix}", clip, rate)
        (root / "done").touch()
    return root


def pipeline(root: Path) -> fl.Dataset:
    clips = fl.audio_folder(root).shuffle().map(Decode(RATE))
    return clips.batch_by_length(BUDGET, key="duration", collate=fl.Pad(fields={"audio": 0.0}))


def feedline(loader: fl.Loader) -> Batches:
    return ((batch["audio"], batch["audio_length"]) for batch in loader)


def bare(plan: list[list[Path]]) -> Batches:
    for paths in plan:
        files = (soundfile.read(path, dtype="float32") for path in paths)
        clips = [samples if rate == RATE else soxr.resample(samples, rate, RATE) for samples, rate in files]
        lengths = np.array([len(clip) for clip in clips])
        batch = np.zeros((len(clips), lengths.max()), np.float32)
        for row, clip in zip(batch, clips, strict=True):
            row[: len(clip)] = clip
        yield batch, lengths


def lhotse_for(root: Path, suffix: str) -> Callable[[], Batches]:
    """A lazy manifest, dynamic buckets and `AudioSamples`, with no worker process, whose pipe would add to its time."""
    import lhotse
    import torch
    from lhotse.dataset import AudioSamples, DynamicBucketingSampler

    torch.set_num_threads(1)
    if not (manifest := root.with_name(f"{root.name}.jsonl.gz")).exists():
        lhotse.CutSet.from_manifests(lhotse.RecordingSet.from_dir(root, f"*.{suffix}")).to_file(manifest)

    def batches() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        cuts, samples = lhotse.load_manifest_lazy(manifest), AudioSamples()
        cuts = cuts if CORPORA[suffix] == RATE else cuts.resample(RATE)
        for batch in DynamicBucketingSampler(cuts, max_duration=BUDGET, num_buckets=30, shuffle=True):
            audio, lengths = samples(batch)
            yield audio.numpy(), lengths.numpy()

    return batches


def epoch(batches: Callable[[], Batches]) -> tuple[float, int]:
    """Its share of padding, and its samples."""
    real, total = 0, 0
    for audio, lengths in batches():
        audio.ravel()[::1024].max()  # A reader pays for mapping a worker's shared pages.
        real, total = real + int(lengths.sum()), total + audio.size
    return 1 - real / total, real


def to_first_batch(root: Path, state: dict | None) -> float:
    start = time.process_time()
    with fl.Loader(pipeline(root), workers=0) as loader:
        if state:
            loader.load_state_dict(state)
        next(iter(loader))
        return time.process_time() - start


def compare(root: Path, suffix: str, rounds: int) -> None:
    start = time.process_time()
    steps = len(pipeline(root))
    print(f"\n{suffix} at {CORPORA[suffix]} Hz: {steps} steps, planned in {time.process_time() - start:.2f} s")
    plan = [[root / path for path in batch["path"]] for batch in pipeline(root)]
    for ours, theirs in zip(pipeline(root), bare(plan[:5]), strict=False):
        assert np.array_equal(ours["audio"], theirs[0])
    with (
        fl.Loader(pipeline(root), workers=1) as default,
        fl.Loader(pipeline(root), workers=1, executor="thread") as threads,
    ):
        contenders = {
            "bare": partial(bare, plan),
            "feedline": partial(feedline, default),
            "on threads": partial(feedline, threads),
            "Lhotse": lhotse_for(root, suffix),
        }
        first, *runs = (
            {name: measured(partial(epoch, batches)) for name, batches in contenders.items()} for _ in range(1 + rounds)
        )
    print(f"{'':12}{'CPU s':>6}{'of bare':>20}{'x real time':>13}{'padding':>9}{'first epoch':>13}")
    for name, (cold, (padding, real)) in first.items():
        seconds, ratios = np.median([run[name][0] for run in runs]), [run[name][0] / run["bare"][0] for run in runs]
        share = f"{np.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
        print(f"{name:12}{seconds:6.2f}{share:>20}{real / RATE / seconds:13,.0f}{padding:9.1%}{cold:13.2f}")

    with fl.Loader(pipeline(root), workers=0) as loader:
        sum(1 for _ in islice(loader, steps * 9 // 10))
        state = loader.state_dict()
    first, resumed = (min(to_first_batch(root, each) for _ in range(20)) for each in (None, state))
    print(f"To the first batch: {first * 1e3:.0f} ms at the start, {resumed * 1e3:.0f} ms on a resume at 90%")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("speech", type=Path)
    parser.add_argument("--clips", type=int, default=1000)
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--formats", nargs="+", choices=CORPORA, default=list(CORPORA))
    parser.add_argument("--folder", type=Path, default=Path("build/sound"))
    options = parser.parse_args()
    folder = options.folder.absolute()
    os.environ["FEEDLINE_CACHE"] = str(folder / "cache")
    for suffix in options.formats:
        compare(write_clips(options.speech, folder, suffix, options.clips), suffix, options.rounds)


if __name__ == "__main__":
    main()

"""Batches of speech by duration: feedline, a bare loop over soundfile and soxr, and Lhotse.

    python benchmarks/sound.py SPEECH [--clips 1000] [--rounds 5] [--formats flac mp3] [--folder build/sound]

SPEECH is any recording. Clips of 2 to 20 s are cut from it and written as 16 kHz FLAC, as LibriSpeech is, and as
48 kHz MP3, as Common Voice is. Each contender makes one epoch of padded 16 kHz batches of at most 200 s, with their
lengths. The bare loop is given feedline's batches, so it plans nothing. Figures are the least CPU time of the rounds,
over all threads, with files in the page cache and with feedline's durations and Lhotse's manifest already stored.
Last, it compares threads with supervised processes, in loaders that stay open, by the CPU time of all processes.
"""

import argparse
import os
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
import psutil
import soundfile
import soxr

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


def feedline(root: Path) -> Batches:
    with fl.Loader(pipeline(root), workers=1) as loader:
        yield from ((batch["audio"], batch["audio_length"]) for batch in loader)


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


def epoch(batches: Callable[[], Batches]) -> tuple[float, float, int]:
    """Its CPU seconds, its share of padding, and its samples."""
    start, real, total = time.process_time(), 0, 0
    for audio, lengths in batches():
        real, total = real + int(lengths.sum()), total + audio.size
    return time.process_time() - start, 1 - real / total, real


def to_first_batch(root: Path, state: dict | None) -> float:
    start = time.process_time()
    with fl.Loader(pipeline(root), workers=0) as loader:
        if state:
            loader.load_state_dict(state)
        next(iter(loader))
        return time.process_time() - start


def cpu_seconds() -> float:
    ours = psutil.Process()
    return sum(sum(each.cpu_times()[:4]) for each in [ours, *ours.children(recursive=True)])


def epochs_on(executor: str, root: Path, rounds: int) -> list[float]:
    """The CPU seconds of each epoch of one loader. The first includes starting its worker."""
    marks = [cpu_seconds()]
    with fl.Loader(pipeline(root), workers=1, executor=executor) as loader:
        for _ in range(1 + rounds):
            for batch in loader:
                batch["audio"].max()  # A reader pays for mapping a worker's shared pages.
            marks.append(cpu_seconds())
    return np.diff(marks).tolist()


def compare(root: Path, suffix: str, rounds: int) -> None:
    start = time.process_time()
    steps = len(pipeline(root))
    print(f"\n{suffix} at {CORPORA[suffix]} Hz: {steps} steps, planned in {time.process_time() - start:.2f} s")
    plan = [[root / path for path in batch["path"]] for batch in pipeline(root)]
    for ours, theirs in zip(feedline(root), bare(plan[:5]), strict=False):
        assert np.array_equal(ours[0], theirs[0])
    contenders = {"bare": partial(bare, plan), "feedline": partial(feedline, root), "Lhotse": lhotse_for(root, suffix)}
    runs = [{name: epoch(batches) for name, batches in contenders.items()} for _ in range(rounds)]
    best = {name: min(run[name] for run in runs) for name in contenders}
    print(f"{'':10}{'CPU s':>8}{'of bare':>9}{'x real time':>13}{'padding':>9}")
    for name, (seconds, padding, real) in best.items():
        print(f"{name:10}{seconds:8.2f}{seconds / best['bare'][0]:9.2f}{real / RATE / seconds:13,.0f}{padding:9.1%}")

    with fl.Loader(pipeline(root), workers=0) as loader:
        sum(1 for _ in islice(loader, steps * 9 // 10))
        state = loader.state_dict()
    first, resumed = (min(to_first_batch(root, each) for _ in range(4 * rounds)) for each in (None, state))
    print(f"To the first batch: {first * 1e3:.0f} ms at the start, {resumed * 1e3:.0f} ms on a resume at 90%")

    for executor in ("thread", "process"):
        first, *later = epochs_on(executor, root, rounds)
        print(f"executor={executor!r}: {first:.2f} s for the first epoch, then a median of {np.median(later):.2f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("speech", type=Path)
    parser.add_argument("--clips", type=int, default=1000)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--formats", nargs="+", choices=CORPORA, default=list(CORPORA))
    parser.add_argument("--folder", type=Path, default=Path("build/sound"))
    options = parser.parse_args()
    folder = options.folder.absolute()
    os.environ["FEEDLINE_CACHE"] = str(folder / "cache")
    for suffix in options.formats:
        compare(write_clips(options.speech, folder, suffix, options.clips), suffix, options.rounds)


if __name__ == "__main__":
    main()

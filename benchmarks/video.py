"""Clips for each second of CPU time: feedline against a DataLoader with PyAV and torchvision.

    python benchmarks/video.py VIDEOS

VIDEOS is a folder of MP4 files, which are used in turn. It needs psutil and torchvision. Both loaders do what
VideoMAE's training does: 16 frames at a stride of 4 from a random start, one random resized crop to 224 and one flip
for the clip, normalised to float32, in batches of 8. CPU time is that of all processes, once the workers are warm.
"""

import argparse
import random
import statistics
import subprocess
import sys
from itertools import cycle, islice
from pathlib import Path

from cpu_time import measured

FRAMES, STRIDE, SIZE, BATCH = 16, 4, 224, 8
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def feedline_loader(paths, workers):
    import feedline as fl
    from feedline.torch import Loader
    from feedline.video import Clip
    from feedline.vision import Decode

    clip = Clip(FRAMES, Decode(SIZE, crop="random", flip=True, normalize=(MEAN, STD)), STRIDE, "random")
    data = fl.sequence([{"video": path, "label": 0} for path in paths])
    return Loader(data.shuffle().map(clip).batch(BATCH), workers=workers, device="cpu")


class PeerClips:
    """It seeks, decodes on one thread, stops at the clip's end, converts only its frames, and resizes them as uint8."""

    def __init__(self, paths):
        import torch
        from torchvision.transforms import v2

        self.paths = paths
        self.transform = v2.Compose(
            [
                v2.RandomResizedCrop(SIZE, antialias=True),
                v2.RandomHorizontalFlip(),
                v2.ToDtype(torch.float32, scale=True),
                v2.Normalize(MEAN, STD, inplace=True),
            ]
        )

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        import av
        import numpy as np
        import torch
        from av.video.reformatter import VideoReformatter

        frames, reformatter = [], VideoReformatter()
        with av.open(self.paths[index]) as container:
            stream = container.streams.video[0]
            stream.thread_count = 1
            first = random.randint(0, max(stream.frames - (FRAMES - 1) * STRIDE - 1, 0))
            ticks = 1 / (stream.average_rate * stream.time_base)
            container.seek(stream.start_time + int(first * ticks), stream=stream)
            for frame in container.decode(stream):
                if round((frame.pts - stream.start_time) / ticks) >= first + len(frames) * STRIDE:
                    frames.append(reformatter.reformat(frame, format="rgb24", threads=1).to_ndarray())
                    if len(frames) == FRAMES:
                        break
        frames += frames[-1:] * (FRAMES - len(frames))
        return {"video": self.transform(torch.from_numpy(np.stack(frames)).permute(0, 3, 1, 2)), "label": 0}


def peer_loader(paths, workers):
    from torch.utils.data import DataLoader

    return DataLoader(PeerClips(paths), BATCH, shuffle=True, num_workers=workers, persistent_workers=True)


LOADERS = {"feedline": feedline_loader, "DataLoader": peer_loader}


def measure(name, folder, batches, workers):
    paths = list(islice(cycle(sorted(map(str, Path(folder).rglob("*.mp4")))), batches * BATCH))
    loader = LOADERS[name](paths, workers)

    def epoch():
        for batch in loader:
            assert batch["video"].shape == (BATCH, FRAMES, 3, SIZE, SIZE)

    epoch()
    return len(paths) / measured(epoch)[0]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("videos")
    parser.add_argument("--batches", type=int, default=16)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--only", choices=LOADERS, help="measure one loader in this process, and print its rate")
    args = parser.parse_args()
    if args.only:
        print(measure(args.only, args.videos, args.batches, args.workers))
        return

    rates = {name: [] for name in LOADERS}
    for _ in range(args.rounds):
        for name in LOADERS:
            command = [sys.executable, __file__, *sys.argv[1:], "--only", name]
            rates[name].append(float(subprocess.run(command, check=True, stdout=subprocess.PIPE, timeout=1800).stdout))
    for name, found in rates.items():
        print(f"{name:10} {statistics.median(found):6.1f} clips a CPU second ({min(found):.1f} to {max(found):.1f})")
    ratios = [ours / theirs for ours, theirs in zip(*rates.values(), strict=True)]
    print(f"feedline gives {statistics.median(ratios):.2f} times as many ({min(ratios):.2f} to {max(ratios):.2f})")


if __name__ == "__main__":
    main()

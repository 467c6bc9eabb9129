"""Time and memory for the first batch of 10^10 shuffled records, and for a resume at 90%.

Each case runs in a fresh process. Time runs from before `import feedline`; memory is the process's peak, NumPy and
the interpreter included.
"""

import json
import subprocess
import sys
import time
from pathlib import Path

RECORDS = 10**10
STEP = 1024


def measure(fraction: float) -> None:
    start = time.perf_counter()
    import feedline as fl

    with fl.Loader(fl.sequence(range(RECORDS)).shuffle(seed=0).batch(STEP), shard=fl.Shard(3, 8)) as loader:
        step = int(fraction * len(loader))
        loader.load_state_dict({**loader.state_dict(), "step": step, "offset": step * STEP})
        batch = next(iter(loader))
        seconds = time.perf_counter() - start
        assert batch.tolist() == [record.id for record in loader.explain(step).records if record.shard == 3]
    peak = next(line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith("VmHWM"))
    print(json.dumps([seconds, int(peak.split()[1]) * 1024]))


def main() -> None:
    for name, fraction in (("first batch", 0.0), ("resume at 90%", 0.9)):
        command = [sys.executable, __file__, str(fraction)]
        seconds, peak = sorted(json.loads(subprocess.check_output(command, timeout=60)) for _ in range(5))[2]
        print(f"{name:>14}: {seconds:.2f} s, {peak / 1e6:.0f} MB (median of 5)")


if __name__ == "__main__":
    measure(float(sys.argv[1])) if sys.argv[1:] else main()

"""Runs one fuzz target under atheris: `python -m fuzz.run TARGET [--seconds 600] [--corpus FOLDER]`.

A target is a module with `check(data, folder)`, which raises if feedline gets `data` wrong, `seeds()` and `WORDS`.
A failure does not end the run: the shortest input of each kind is kept, and `--replay FILE` shows its traceback.
"""

import argparse
import importlib
import logging
import os
import resource
import shutil
import sys
import tempfile
import time
import traceback
import zlib
from pathlib import Path

TARGETS = (
    "list_files",
    "coco_files",
    "csv_rows",
    "json_lines",
    "json_fields",
    "packed_files",
    "token_files",
    "stored_files",
    "states",
    "layouts",
    "sounds",
    "videos",
)
MEMORY_BYTES = 2 << 30


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target", choices=TARGETS)
    parser.add_argument("--seconds", type=float, default=600, help="of CPU time")
    parser.add_argument("--corpus", type=Path, default=Path("build/fuzz"), help="keeps inputs between runs")
    parser.add_argument("--replay", type=Path)
    options = parser.parse_args()
    # An editable install has a loader of its own, through which atheris would see no coverage.
    sys.meta_path[:] = [finder for finder in sys.meta_path if "editable" not in type(finder).__module__]
    sys.path.insert(0, str(Path(__file__).parents[1] / "src"))
    logging.disable()
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
    scratch = tempfile.mkdtemp(dir="/dev/shm" if os.access("/dev/shm", os.W_OK) else None)
    try:
        if options.replay:
            from fuzz.harness import trial

            trial(importlib.import_module(f"fuzz.{options.target}"), options.replay.read_bytes(), Path(scratch))
        else:
            fuzz(options.target, options.seconds, options.corpus / options.target, Path(scratch))
    finally:
        shutil.rmtree(scratch)


def fuzz(name, seconds, folder, scratch):
    import atheris

    with atheris.instrument_imports(include=["feedline", "tarfile"]):
        from fuzz.harness import trial

        target = importlib.import_module(f"fuzz.{name}")
    (folder / "corpus").mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(target.seeds()):
        (folder / "corpus" / f"seed-{number}").write_bytes(seed)
    (folder / "words").write_text("".join('"\\x' + word.hex(":").replace(":", "\\x") + '"\n' for word in target.WORDS))
    failures, runs, start = {}, 0, time.process_time()

    def one(data):
        nonlocal runs
        runs += 1
        try:
            trial(target, data, scratch)
        except Exception as error:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            kind = f"{type(error).__name__} at {Path(frame.filename).name}:{frame.lineno}"
            if kind not in failures or len(data) < failures[kind]:
                path = folder / f"failure-{zlib.crc32(kind.encode()):08x}"
                path.write_bytes(data)
                if kind not in failures:
                    print(f"FAILED: {kind}: {path}", flush=True)
                failures[kind] = len(data)
        if (spent := time.process_time() - start) > seconds:
            print(f"{name}: {runs} inputs in {spent:.0f} s of CPU time, {len(failures)} kinds of failure", flush=True)
            shutil.rmtree(scratch)
            os._exit(bool(failures))  # libFuzzer's own limit counts wall time, and it has no other way out.

    flags = [f"-dict={folder / 'words'}", f"-artifact_prefix={folder}/", "-max_len=8192", "-timeout=120"]
    atheris.Setup([sys.argv[0], *flags, str(folder / "corpus")], one)
    atheris.Fuzz()


if __name__ == "__main__":
    main()

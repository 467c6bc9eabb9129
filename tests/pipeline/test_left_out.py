"""A stored pass keeps leaving out the records that were bad, so every run must say so."""

import json
import re
import shutil

import pytest

import feedline as fl
from feedline.audio import Decode
from tests.audio.sounds import encoded, put

PASSES = {
    "cache()": lambda data: data.cache(workers=0).select("audio_length").batch(4),
    "batch_by_length()": lambda data: data.batch_by_length(1, key="duration", collate=fl.Pad(key="audio")),
}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*files under")
@pytest.mark.parametrize("verb", PASSES)
def test_a_later_run_counts_the_records_that_are_left_out_and_its_remedy_brings_them_back(tmp_path, caplog, verb):
    manifest = put(tmp_path / "a.jsonl", "\n".join(json.dumps({"audio": f"{n}.wav"}) for n in range(4)).encode())
    put(tmp_path / "0.wav", encoded())

    def run():
        caplog.clear()
        data = fl.jsonl(manifest).map(Decode(8000, root=tmp_path)).skip_errors()
        return sum(len(batch["audio_length"]) for batch in PASSES[verb](data))

    assert run() == 1
    for n in (1, 2, 3):
        put(tmp_path / f"{n}.wav", encoded())
    assert run() == 1
    [folder] = re.findall(rf"{re.escape(verb)} leaves out 3 of 4 records.* delete (\S+) to", caplog.text)
    shutil.rmtree(folder)
    assert run() == 4
    assert "leaves out" not in caplog.text

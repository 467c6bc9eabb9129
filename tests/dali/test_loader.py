"""The loader's promises, with DALI doing the decoding."""

import os
import pickle
import sys
from itertools import islice

import pytest

import feedline as fl
from feedline.vision import Decode
from tests.dali.data import joined
from tests.ranks.launch import run

pytestmark = pytest.mark.slow

AUGMENT = Decode(8, crop="random", flip=True)


@pytest.fixture
def images(listing):
    return fl.file_list(listing).shuffle().map(AUGMENT)


def test_each_epoch_has_every_record_once_with_its_name_and_label(dali, images):
    loader = dali.Loader(images.batch(16))
    first, second = list(loader), list(loader)
    assert len(loader) == 4
    assert [len(batch["image"]) for batch in first] == [len(batch["image"]) for batch in second] == [16, 16, 16, 2]
    assert sorted(joined(first, "label")) == sorted(joined(second, "label")) == list(range(50))
    assert joined(first, "label") != joined(second, "label")
    assert [os.path.basename(path) for path in joined(first, "path")] == [f"{n}.jpg" for n in joined(first, "label")]
    assert str(first[0]["label"].dtype) == "torch.int64"
    assert loader.stats().operations["DALI"] > 0


def test_padding_is_marked_and_weighs_nothing(dali, images):
    *_, last = dali.Loader(images.batch(16, last="pad"), shard=(0, 2), loss_weight="records")
    assert last["image"].shape == (8, 3, 8, 8)
    assert last["valid"].tolist() == [True] * 2 + [False] * 6
    assert last["loss_weight"] == 2


def test_pixels_are_identical_on_any_split_and_thread_count(dali, images):
    whole = list(dali.Loader(images.batch(16), workers=0))
    shards = [dali.Loader(images.batch(16, last="pad"), shard=(n, 3), workers=n + 1) for n in range(3)]
    parts = [batch for step in zip(*shards, strict=True) for batch in step]
    real = [image for image, valid in zip(joined(parts, "image"), joined(parts, "valid"), strict=True) if valid]
    assert real == joined(whole, "image")


def test_a_break_a_resume_and_a_pickle_give_the_unbroken_pixels(dali, images):
    unbroken, stopped, resumed = (dali.Loader(images.batch(16)) for _ in range(3))
    expected = joined([*unbroken, *unbroken], "image")
    before = list(islice(stopped, 2))
    resumed.load_state_dict(stopped.state_dict())
    resumed = pickle.loads(pickle.dumps(resumed))
    assert joined([*before, *resumed, *resumed], "image") == expected
    assert joined(stopped, "image") == expected[:50]


def test_a_function_before_decode_runs_in_a_worker_that_has_no_dali(dali, listing):
    def note(record):
        return {"photo": record["image"], "process": os.getpid(), "has_dali": "nvidia.dali" in sys.modules}

    data = fl.file_list(listing).map(note).map(Decode(8, key="photo")).rename(photo="pixels").batch(50)
    with dali.Loader(data, workers=1) as loader:
        (batch,) = loader
    assert batch["pixels"].shape == (50, 3, 8, 8)
    assert os.getpid() not in batch["process"]
    assert not batch["has_dali"].any()


def test_data_that_dali_cannot_finish_is_refused_naming_pipeline(dali, images, listing):
    after = images.map(dict).batch(4), images.batch(4).map(dict), images.batch(4, collate=list)
    for data in (*after, fl.file_list(listing).batch(4)):
        with pytest.raises(ValueError, match="pipeline="):
            dali.Loader(data)


def test_a_program_may_end_while_dali_works(dali, listing):
    script = f"""if True:
        import feedline as fl, feedline.dali, feedline.vision
        data = fl.file_list({str(listing)!r}).map(feedline.vision.Decode(512)).repeat().batch(32)
        batches = iter(feedline.dali.Loader(data))
        next(batches)"""
    finished = run(sys.executable, "-c", script)
    assert finished.returncode == 0, finished.stdout


@pytest.mark.parametrize(("current", "local_rank", "expected"), [(0, "3", 3), (2, "3", 2), (0, "5", 1)])
def test_each_rank_chooses_its_own_gpu(dali, images, monkeypatch, current, local_rank, expected):
    for name, value in {"is_available": True, "device_count": 4, "current_device": current}.items():
        monkeypatch.setattr(f"torch.cuda.{name}", lambda value=value: value)
    monkeypatch.setenv("LOCAL_RANK", local_rank)
    assert str(dali.Loader(images.batch(4))._runner.device) == f"cuda:{expected}"
    assert str(dali.Loader(images.batch(4), device="cpu")._runner.device) == "cpu"


def test_a_missing_dali_names_the_extra(monkeypatch):
    from feedline import _extras

    monkeypatch.setattr(_extras, "find_spec", lambda name: None if name == "nvidia" else pytest.fail("it would raise"))
    with pytest.raises(ImportError, match="`dali` extra"):
        _extras.require("nvidia.dali", "dali", "nvidia-dali-cuda130")

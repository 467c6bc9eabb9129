"""`Decode` with a list of sizes, alone and under `batch(group_by="bucket")`, against Pillow."""

import io
import itertools
import math

import numpy as np
import pytest
from PIL import Image, ImageOps, features

import feedline as fl
from feedline.testing import check
from feedline.vision import IMAGENET, Decode, Erase, Mixup, Views, _header, _operation
from tests.jobs import Job, flat, run
from tests.vision import images as made
from tests.vision.conftest import each_backend, use_backend  # noqa: F401
from tests.vision.images import chw, difference, encode, oriented, picture

SIZES = [(8, 16), (12, 12), (16, 8)]
SHAPES = [(48, 22), (30, 33), (25, 60), (44, 30), (40, 21)]
COUNT = 31
STRETCH = Decode(SIZES, crop="stretch", dct_scaling=False)
AUGMENT = Decode(SIZES, crop="random", flip=True, normalize=IMAGENET)


def upright(file):
    with Image.open(io.BytesIO(file) if isinstance(file, bytes) else file) as image:
        return ImageOps.exif_transpose(image)


def nearest(image):
    return min(range(3), key=lambda n: abs(math.log(image.width / image.height * SIZES[n][0] / SIZES[n][1])))


def expected(image):
    return chw(image.resize(SIZES[nearest(image)][::-1], Image.Resampling.BILINEAR))


def write_photos(root):
    """One image a class, so that a label is a record's number. Every third is stored on its side."""
    for number in range(COUNT):
        kind = ["JPEG", "PNG", "JPEG", "WEBP"][number % 4]
        (root / f"{number:02}").mkdir()
        data = oriented(picture(*SHAPES[number % 5], number), 1 if number % 3 else 6, kind)
        (root / f"{number:02}" / f"a.{kind.lower()}").write_bytes(data)
    return root


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return write_photos(tmp_path_factory.mktemp("photos"))


def in_buckets(root, decode, size=6, **options):
    return fl.image_folder(root).shuffle(1).map(decode).batch(size, group_by="bucket", **options)


def shape_of(step):
    (shape,) = {np.shape(row["image"])[1:] for row in step}
    return shape


@pytest.mark.parametrize("shards", [1, 2, 3])
def test_no_step_mixes_shapes_and_every_image_comes_once(photos, shards):
    steps = run(in_buckets(photos, STRETCH), shards=shards)
    assert sorted(row["label"] for row in flat(steps)) == list(range(COUNT))
    assert set(map(shape_of, steps)) == set(SIZES)
    for row in flat(steps):
        image = upright(photos / row["path"])
        assert row["bucket"] == nearest(image)
        assert difference(np.array(row["image"]), expected(image)).max() <= 2


def test_a_resume_on_another_count_gives_the_same_pixels(photos):
    data = in_buckets(photos, AUGMENT, last="pad")
    with Job(data, shards=2) as job:
        head = list(itertools.islice(job.steps(2), 3))
        state = job.loaders[1].state_dict()
    assert head + run(data, epochs=2, shards=3, state=state) == run(data, epochs=2)


@pytest.mark.usefixtures("each_backend")
def test_every_format_is_sized_as_it_stands_upright():
    kinds = ["JPEG", "PNG", "WEBP", "TIFF", *["AVIF"] * features.check("avif")]
    wide = picture(48, 22)
    files = [oriented(wide, turn, kind) for kind in kinds for turn in (1, 3, 6)]
    files += [encode(wide, kind) for kind in ("GIF", "BMP", "PPM")]
    files += [oriented(wide, 8, progressive=True, icc_profile=bytes(100_000)), oriented(wide.convert("CMYK"), 5)]
    exif = Image.open(io.BytesIO(oriented(wide, 6, "PNG"))).info["exif"][6:]
    files.append(encode(wide, "PNG")[:-12] + made.png_chunk(b"eXIf", exif) + made.png_chunk(b"IEND", b""))
    for file, record in zip(files, fl.sequence([{"image": file} for file in files]).map(STRETCH), strict=True):
        image = upright(file)
        assert record["bucket"] == nearest(image)
        assert difference(record["image"], expected(image.convert("RGB"))).max() <= 2


def test_every_kind_of_input_has_a_bucket(tmp_path):
    tall = picture(22, 48)
    tall.save(tmp_path / "a.png")
    for image in (tall, np.array(tall), chw(tall), tmp_path / "a.png", {"bytes": encode(tall), "path": None}):
        assert STRETCH({"image": image})["bucket"] == 2
    assert Decode(SIZES, root=tmp_path)({"image": "a.png"})["bucket"] == 2
    assert Decode(SIZES, exif=False)({"image": oriented(tall, 6)})["bucket"] == 2
    assert Decode([(1, 2), (2, 1)])({"image": picture(9, 9)})["bucket"] == 0


@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
def test_a_header_costs_a_few_bytes(kind, monkeypatch):
    class Counting(io.BytesIO):
        given = 0

        def read(self, size=-1):
            data = super().read(size)
            self.given += len(data)
            return data

    file = Counting(oriented(made.harsh(500, 400), 6, kind, compress_level=0))
    monkeypatch.setattr(_header, "open_encoded", lambda *_: file)
    assert len(file.getvalue()) > 40_000
    assert _header.upright_size("a", True, 10**6) == (400, 500)
    assert file.given < 5000


@pytest.mark.slow
def test_a_heic_file_is_sized_as_it_stands_upright():
    heif = pytest.importorskip("pillow_heif")
    heif.from_pillow(wide := picture(48, 22)).save(
        file := io.BytesIO(), exif=made.opened(oriented(wide, 6)).info["exif"]
    )
    assert STRETCH({"image": file.getvalue()})["bucket"] == 2


def test_the_plan_decodes_nothing_and_is_stored(tmp_path, monkeypatch):
    write_photos(tmp_path)
    monkeypatch.setattr(_operation, "decode_images", None)
    monkeypatch.setattr(Image.Image, "load", None)
    steps = len(in_buckets(tmp_path, AUGMENT))
    monkeypatch.setattr(_header, "upright_size", None)
    assert len(in_buckets(tmp_path, STRETCH)) == steps == 6


@pytest.mark.parametrize("crop", ["center", "pad", "random"])
def test_an_image_and_its_masks_and_boxes_are_those_of_its_size_alone(crop):
    records = [
        {"image": picture(*shape), "mask": np.array(picture(*shape, 1))[..., 0], "boxes": [[2, 3, 20, 19]], "n": [7]}
        for shape in SHAPES
    ]
    options = {"crop": crop, "flip": True, "augment": [Erase(1)], "masks": ["mask"], "boxes": "boxes", "per_box": ["n"]}
    found = list(fl.sequence(records).map(Decode(SIZES, **options)))
    assert {record["bucket"] for record in found} == {0, 1, 2}
    for number, record in enumerate(found):
        height, width = SIZES[record.pop("bucket")]
        alone = Decode((height, width), ratio=(3 / 4 * width / height, 4 / 3 * width / height), **options)
        np.testing.assert_equal(record, fl.sequence(records).map(alone)[number])


@pytest.mark.slow
def test_a_bad_image_puts_no_other_shape_in_a_step(tmp_path):
    write_photos(tmp_path)
    (tmp_path / "01/a.png").write_bytes(b"no image")
    for path in (tmp_path / f"{number:02}/a.jpeg" for number in (0, 2, 4, 6, 8)):
        path.write_bytes(path.read_bytes()[:-30])  # The header is whole, so the plan holds it.
    with pytest.raises(fl.DataError, match=r"01/a.png: not an image"):
        len(in_buckets(tmp_path, STRETCH))
    data = fl.image_folder(tmp_path).shuffle().map(STRETCH).skip_errors().batch(6, group_by="bucket")
    steps = run(data, epochs=2, shards=3)
    assert len(flat(steps)) == 2 * (COUNT - 1)
    assert {row["label"] for row in flat(steps)} == set(range(COUNT)) - {0, 1, 2, 4, 6, 8}
    assert set(map(shape_of, steps)) == set(SIZES)
    assert flat(steps) == flat(run(data, epochs=2))


@pytest.mark.slow
def test_mixup_finds_its_partners_in_the_bucket(photos):
    data = fl.image_folder(photos).shuffle().repeat_each(2).map(AUGMENT).map(Mixup(COUNT, cutmix=0, smoothing=0))
    steps = run(data.batch(6, "pad", group_by="bucket"), shards=3)
    assert steps == run(data.batch(6, "pad", group_by="bucket"))
    buckets = [nearest(upright(path)) for path in sorted(photos.glob("*/*"))]
    mixed = [(row["bucket"], np.flatnonzero(row["label"])) for row in flat(steps)]
    assert all(buckets[label] == bucket for bucket, labels in mixed for label in labels)
    assert np.mean([len(labels) == 2 for _, labels in mixed]) > 0.9
    with pytest.raises(fl.DataError, match='group_by="bucket"'):
        data.batch(COUNT)[0]


def test_a_function_after_a_random_decode_is_told_where_to_go(photos):
    with pytest.raises(ValueError, match=r"may depend on Decode.*\nPass writes= to map\(dict\)"):
        fl.image_folder(photos).map(AUGMENT).map(dict).skip_errors().batch(6, group_by="bucket")


def test_mixed_shapes_without_group_by_name_it(photos):
    with pytest.raises(fl.DataError, match=r'(?s)has shape.*group_by="bucket"'):
        fl.image_folder(photos).map(STRETCH).batch(6)[0]


def test_two_numbers_are_still_one_size():
    assert Decode([8, 16]) == Decode((8, 16))
    assert Decode([8, 16])({"image": picture(20, 40)}).keys() == {"image"}
    assert Decode([12, [8, 16]]).size == ((12, 12), (8, 16))


@pytest.mark.parametrize(
    ("make", "problem"),
    [
        (lambda: Decode([(8, 8), (16, 16)]), "have one aspect"),
        (lambda: Decode([(8, 8), (16, 0)]), "width must be"),
        (lambda: Decode([8, 16, 32]), "or a list of such pairs"),
        (lambda: Decode(SIZES, crop=None), "crop=None does not apply"),
        (lambda: Decode(SIZES, resize=32), "resize does not apply"),
        (lambda: Views(Decode(8), STRETCH), "Views cannot take a Decode with a list of sizes"),
        (lambda: made.for_dali(SIZES), "dali.Loader cannot do Decode with a list of sizes"),
    ],
)
def test_what_a_list_of_sizes_cannot_do_is_refused(make, problem):
    with pytest.raises(ValueError, match=problem):
        make()


@pytest.mark.slow
def test_worker_processes_find_the_same_partners_and_stand_ins(tmp_path):
    (path := write_photos(tmp_path) / "02/a.jpeg").write_bytes(path.read_bytes()[:-30])
    data = fl.image_folder(tmp_path).shuffle().map(AUGMENT).skip_errors().map(Mixup(COUNT))
    check(data.batch(6, "pad", group_by="bucket"), steps=7, shards=(), workers=1)


@pytest.mark.slow
def test_normalising_on_the_device_gives_the_same_pixels(photos):
    from feedline.torch import Loader

    data = in_buckets(photos, AUGMENT)
    for tensors, arrays in zip(Loader(data, device="cpu", workers=0), data, strict=True):
        np.testing.assert_array_equal(tensors["image"], arrays["image"])
    host, split = data._program().split("tensors")
    assert split.blocker is None
    assert host.reader.chain.operations[0].settings.views[0].format.name == "uint8"


def named(folder):
    for number in range(8):
        Image.new("RGB", (32, 16) if number % 2 else (16, 32)).save(folder / f"{number}.jpg")
    (folder / "all.jsonl").write_text("".join(f'{{"id": {n}, "image": "{n}.jpg", "caption": "a"}}\n' for n in range(8)))
    return fl.jsonl(folder / "all.jsonl")


@pytest.mark.filterwarnings("error")
def test_random_functions_that_declare_their_fields_are_left_out_of_the_plan(tmp_path):
    calls = []

    def drop(record, rng):
        calls.append(record["id"])
        return {**record, "caption": str(rng.integers(1 << 30))}

    records, decode = named(tmp_path).shuffle(), Decode(SIZES, crop="random", root=tmp_path)
    with pytest.raises(ValueError, match=r"Pass writes= to random_map\(drop\)"):
        records.random_map(drop).map(decode).batch(2, group_by="bucket")
    data = records.random_map(drop, writes="caption").map(decode).map(lambda r: {"n": r["id"]}, writes=["n"])
    steps = data.batch(2, group_by="bucket", version="1")
    assert (len(steps), calls) == (4, [])
    found = {n: caption for step in steps for n, caption in zip(step["n"].tolist(), step["caption"], strict=True)}
    assert found == {record["id"]: record["caption"] for record in records.random_map(drop)}


def test_a_named_image_that_has_changed_its_aspect_is_refused_until_the_version_changes(tmp_path):
    def buckets(version):
        data = records.map(Decode(SIZES, root=tmp_path)).skip_errors().batch(1, group_by="bucket", version=version)
        return {int(step["id"][0]): int(step["bucket"][0]) for step in data}

    records = named(tmp_path)
    before = buckets("1")
    Image.new("RGB", (32, 16)).save(tmp_path / "0.jpg")
    with pytest.raises(fl.DataError, match=r"line 1: field 'bucket' is 0, and was 2 .*\n.*new version="):
        buckets("1")
    assert buckets("2") == before | {0: 0}

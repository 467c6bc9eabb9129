"""JPEG files whose label is their number, and ways to read them."""

from pathlib import Path

from tests.vision.images import picture


def write_list(folder, count):
    for number in range(count):
        picture(40 + number % 7 * 9, 36 + number % 5 * 11, seed=number).save(folder / f"{number}.jpg")
    (folder / "list.txt").write_text("".join(f"{number}.jpg {number}\n" for number in range(count)))
    return folder / "list.txt"


def joined(batches, key):
    """The field's values, record by record, over the batches."""
    return [row for batch in batches for row in (batch[key] if isinstance(batch[key], list) else batch[key].tolist())]


def own_reader(listing, batch, policy="PARTIAL", auto_reset=False, **reader):
    """A DALI iterator as DALI's documentation makes one."""
    from nvidia.dali import fn, pipeline_def
    from nvidia.dali.plugin.pytorch import DALIGenericIterator, LastBatchPolicy

    @pipeline_def(batch_size=batch, num_threads=1, device_id=None, seed=0)
    def graph():
        files = {"file_root": str(Path(listing).parent), "file_list": str(listing)}
        encoded, labels = fn.readers.file(name="reader", **files | {"pad_last_batch": True} | reader)
        return fn.crop_mirror_normalize(fn.resize(fn.decoders.image(encoded), size=[8, 8]), std=255), labels

    options = {"reader_name": "reader", "last_batch_policy": LastBatchPolicy[policy], "auto_reset": auto_reset}
    return DALIGenericIterator(graph(), ["image", "label"], **options)

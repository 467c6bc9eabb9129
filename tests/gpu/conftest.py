import numpy as np
import pytest
from PIL import Image

import feedline as fl


@pytest.fixture(scope="package")
def images(tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("images"), np.random.default_rng(0)
    for number in range(12):
        coarse = Image.fromarray(random.integers(0, 256, (6, 8, 3), np.uint8))
        coarse.resize((160 + number, 120), Image.BICUBIC).save(folder / f"{number}.jpg", quality=95)
    (folder / "list.txt").write_text("".join(f"{number}.jpg {number}\n" for number in range(12)))
    return fl.file_list(folder / "list.txt").shuffle()

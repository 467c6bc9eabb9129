"""`audio_folder` in a bucket."""

import pytest

import feedline as fl
from tests.audio.sounds import encoded, put

pytestmark = pytest.mark.slow


def test_class_folders_are_read_and_a_file_beside_them_is_refused(tmp_path, s3, options):
    for name in ("tidy/a/0.wav", "tidy/b/0.wav", "mixed/a/0.wav", "mixed/loose.wav"):
        put(tmp_path / name, encoded())
    url = s3.upload(tmp_path)
    tidy = fl.audio_folder(f"{url}/tidy", storage_options=options)
    assert [(each["label"], each["duration"]) for each in tidy] == [(0, 0.1), (1, 0.1)]
    with pytest.raises(fl.DataError, match=r"loose\.wav: .*no class"):
        fl.audio_folder(f"{url}/mixed", storage_options=options)

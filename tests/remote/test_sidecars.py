import pytest

import feedline as fl
from tests.sources.test_sidecars import RECORDS, pairs, write_pairs

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("names", [[""], ["/*.bin"], ["/x.bin", "/y.bin"]])
def test_sidecars_are_reached_in_a_bucket(tmp_path, s3, options, names):
    folder = write_pairs(tmp_path / "data")
    url = s3.upload(folder)
    data = pairs([url + name for name in names], options=options)
    assert list(data) == list(data.stream(lanes=1)) == RECORDS
    assert data.source.fingerprint() == pairs(folder).source.fingerprint()

    (folder / "y.idx").unlink()
    url = s3.upload(folder)
    with pytest.raises(fl.DataError, match=r"y\.idx: no such file"):
        pairs([url + name for name in names], options=options)

import pytest

from tests.dali.data import write_list


@pytest.fixture(scope="session")
def dali():
    """`feedline.dali`. A fixture, so that collecting the tests does not import DALI."""
    pytest.importorskip("nvidia.dali")
    import feedline.dali

    return feedline.dali


@pytest.fixture(scope="session")
def listing(tmp_path_factory):
    return write_list(tmp_path_factory.mktemp("images"), 50)

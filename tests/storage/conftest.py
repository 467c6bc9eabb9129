from contextlib import closing

import pytest

from feedline._storage.memory_cache import memory_cache
from tests.storage.nodes import Node, write_data


@pytest.fixture(scope="module")
def _nodes():
    with closing(Node()) as first, closing(Node()) as second:
        yield first, second


@pytest.fixture
def nodes(_nodes):
    yield _nodes
    for node in _nodes:
        node.process.resume()


@pytest.fixture(scope="session")
def _data(tmp_path_factory):
    return write_data(tmp_path_factory.mktemp("data"))


@pytest.fixture
def data(_data):
    memory_cache.clear()  # It may hold the blocks that an earlier test decoded into another cache folder.
    return _data

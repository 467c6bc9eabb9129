import numpy as np
import pytest

import feedline as fl


@pytest.mark.parametrize("kind", [tuple, list])
def test_changing_a_record_in_place_leaves_the_source_alone_whatever_comes_first(kind):
    data = fl.sequence([kind([7, np.zeros(2)])])
    data[0][1][:] = 1
    assert data[0][1].tolist() == [0, 0]

from feedline._storage.stamp import settled_stamp, stamp


def test_a_change_straight_after_a_settled_stamp_alters_it(tmp_path):
    path = tmp_path / "file"
    for _ in range(5):
        path.write_text("a")
        before = settled_stamp(str(path))
        assert stamp(str(path)) == before
        path.write_text("b")
        assert stamp(str(path)) != before

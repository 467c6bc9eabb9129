from hypothesis import assume, given, settings
from hypothesis import strategies as st

from feedline._plan.steps import FixedSteps

any_steps = st.builds(
    FixedSteps, st.integers(0, 60), st.integers(1, 20), st.sampled_from(["keep", "drop", "pad"]), st.integers(1, 8)
)


def walk(steps, offset):
    for _ in range(steps.count(offset)):
        yield offset, [steps.micro_batch(0, offset, part) for part in range(steps.parts)]
        offset = steps.stop(0, offset)


@settings(max_examples=500)
@given(any_steps, st.integers(0, 60))
def test_from_any_offset_each_record_comes_once_and_no_part_is_empty(steps, offset):
    assume(offset <= steps.length and not steps.obstacle(0, offset))
    real = []
    for _, parts in walk(steps, offset):
        sizes = [len(positions) for positions, _ in parts]
        assert min(sizes) >= max(1, max(sizes) - 1)
        assert sum(sizes) <= max(steps.size, steps.parts)
        real += [position for positions, count in parts for position in positions[:count].tolist()]
    dropped = (steps.length - offset) % steps.size if steps.last == "drop" else 0
    assert real == list(range(offset, steps.length - dropped))


@settings(max_examples=300)
@given(any_steps)
def test_a_seek_lands_where_a_walk_does(steps):
    assume(not steps.obstacle())
    assert [offset for offset, _ in walk(steps, 0)] == [steps.start(0, 0, step) for step in range(steps.count())]


def test_a_short_last_step_borrows_no_more_than_it_needs():
    sizes = [sum(count for _, count in parts) for _, parts in walk(FixedSteps(17, 8, "keep", 4), 0)]
    assert sizes == [8, 5, 4]

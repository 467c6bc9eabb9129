"""Fetching a remote dataset's blocks well before the workers need them."""

from collections import deque
from collections.abc import Iterator
from time import monotonic

from feedline._ops.reader import Reader
from feedline._plan.schedule import MicroBatch
from feedline._ranks import local_ranks
from feedline._storage import block_cache

_LEAD_SECONDS = 5.0
_BATCHES_AT_FIRST = 16
_MOST_RECORDS = 1 << 18
_SHARE_OF_CACHE = 16  # Fetching further ahead could push the open blocks out.


def prefetched(batches: Iterator[MicroBatch], reader: Reader) -> Iterator[MicroBatch]:
    """The same batches, each of which has had its remote blocks requested some seconds before it is handed out.

    The lead starts at a few batches and grows by one with each that is taken, so a short look fetches little.
    """
    most = min(_MOST_RECORDS, block_cache.capacity() / _SHARE_OF_CACHE / local_ranks() / reader.remote_bytes)
    ahead: deque[tuple[float, MicroBatch]] = deque()
    records, lead = 0, _BATCHES_AT_FIRST
    for planned in batches:
        reader.prefetch(planned.picks)
        ahead.append((monotonic(), planned))
        records += len(planned.picks)
        if len(ahead) > lead or records > most:
            since, due = ahead.popleft()
            records -= len(due.picks)
            lead = max(lead, len(ahead) + (monotonic() - since < _LEAD_SECONDS))
            yield due

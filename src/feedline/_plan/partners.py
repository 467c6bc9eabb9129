"""Which record each record is paired with. This is part of the frozen order.

Runs of positions are paired off, so a partner is nearly always in the same micro-batch, and is read only once.
"""

from collections.abc import Callable

import numpy as np

from feedline._plan.keys import Ids
from feedline._plan.order import Order, Picks

_ATTEMPTS = 16


def with_partners(picks: Picks, order: Order, origins: Callable[[Picks], Ids]) -> tuple[Picks, Ids]:
    """The picks followed by the partners that are not among them; and for each pick, the index of its partner.

    `origins` gives picks the same number if they are copies of one record. Picks with no places partner themselves.
    """
    if picks.places is None:
        return picks, np.arange(len(picks))
    wanted = _partner_places(origins(picks), picks.places, order, origins)
    known = {tuple(place): index for index, place in enumerate(picks.places.tolist())}
    missing = [place for place in dict.fromkeys(map(tuple, wanted.tolist())) if place not in known]
    if missing:
        known |= {place: index for index, place in enumerate(missing, len(picks))}
        picks = Picks.join([picks, order.find(Picks(*np.array(missing, np.int64).T))])
    return picks, np.array([known[tuple(place)] for place in wanted.tolist()], np.int64)


def _partner_places(own: Ids, places: Ids, order: Order, origins: Callable[[Picks], Ids]) -> Ids:
    """A partner lies in the same group and lane, past the record's copies. One with only copies near it gets itself."""
    group = order.group_at(places.item(0)) or range(order.length or np.iinfo(np.int64).max)  # A task has one group.
    wanted, left, length = places.copy(), np.arange(len(own)), len(group)
    apart = max(order.lanes if order.lanes * 2 <= length else 1, order.copies)
    for _ in range(_ATTEMPTS):
        positions, epochs, visits = (places[left] - (group.start, 0, 0)).T
        goes_on = (positions // apart % 2 == 0) & (positions + apart < length)
        tried = group.start + np.where(goes_on, positions + apart, positions - apart) % length
        is_other = origins(order.resolve(Picks(tried, epochs, visits))) != own[left]
        wanted[left[is_other], 0] = tried[is_other]
        if not len(left := left[~is_other]):
            break
        apart *= 2
    return wanted

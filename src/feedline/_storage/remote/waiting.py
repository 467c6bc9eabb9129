"""Waiting between attempts: with a heartbeat, and for as long as a server's rate limit asks."""

import math
import os
import random
import re
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz
from functools import lru_cache

from feedline._errors import printable
from feedline._log import report
from feedline._storage import heartbeat

RATE_LIMIT_SECONDS = 480.0  # Longer than the Hub's window of five minutes, and shorter than a collective's ten.
WORTH_A_WARNING = 3.0

_BEAT_EVERY = 0.05
_SHORTEST, _LONGEST = 0.1, 30.0  # Of the pauses under a rate limit that names no time.
_OVER_AFTER = 60.0  # A refusal that comes this long after the last pause belongs to a new limit.
_NONE_LEFT = re.compile(r";\s*r\s*=\s*0\s*;\s*t\s*=\s*(\d+)")
_jitter = random.SystemRandom()  # Users' functions draw from the global generator.


class RateLimit:
    """A server's rate limit. A process's threads share it, so that when one is refused they all wait."""

    def __init__(self, origin: str) -> None:
        self._origin = origin
        self._lock = threading.Lock()
        self._since, self._until = math.inf, -math.inf
        self._is_reported = False

    @property
    def seconds_left(self) -> float:
        return self._until - time.monotonic()

    def note_success(self) -> None:
        """Restarts the backoff, even during a pause: a busy server refuses at once, and answers later."""
        self._since = math.inf

    def note_refusal(self, reason: str, retry_after: float | None, waited: float) -> bool:
        """Starts a pause. Returns False if that would take the limit, or a request that has `waited`, too long."""
        with self._lock:
            if (now := time.monotonic()) > self._until + _OVER_AFTER:
                self._since, self._is_reported = now, False
            since = self._since = min(self._since, now)
            pause = max(retry_after or 0, jittered(min(max(now - since, _SHORTEST), _LONGEST)))
            if max(waited, now - since) + pause > RATE_LIMIT_SECONDS:
                return False
            self._until = max(self._until, now + pause)
            if pause > WORTH_A_WARNING and not self._is_reported:
                self._is_reported = True
                wait = f"{pause:.0f} s, as it asks" if retry_after else f"for up to {RATE_LIMIT_SECONDS:.0f} s"
                report(f"{printable(self._origin)}: the server limits the rate of requests ({reason}). Waiting {wait}.")
            return True


@lru_cache(maxsize=256)
def rate_limit_of(origin: str, _endpoint: str) -> RateLimit:
    return RateLimit(origin)


def requested_pause(headers: Mapping[str, str]) -> float | None:
    """The seconds that a reply asks for: in `Retry-After`, as a number or a date, or in the Hub's `RateLimit`."""
    named = {name.lower(): value.strip() for name, value in headers.items()}
    if (asked := named.get("retry-after", "")).isdecimal():
        return float(asked)
    if until := _timestamp(asked):  # The server's own clock is the measure, since ours may differ.
        return max(until - (_timestamp(named.get("date", "")) or time.time()), 0)
    return float(found[1]) if (found := _NONE_LEFT.search(named.get("ratelimit", ""))) else None


def jittered(seconds: float) -> float:
    return seconds * _jitter.uniform(0.5, 1)


def sleep(seconds: float) -> None:
    """Sleeps with a heartbeat, so that a worker is not taken for stalled, and ends early if its loader is closed."""
    end = time.monotonic() + seconds
    while (left := end - time.monotonic()) > 0:
        heartbeat.beat()
        time.sleep(min(left, _BEAT_EVERY))


def _timestamp(date: str) -> float | None:
    with suppress(ValueError, OverflowError):
        if parts := parsedate_tz(date):
            return mktime_tz((*parts[:9], parts[9] or 0))
    return None


os.register_at_fork(after_in_child=rate_limit_of.cache_clear)

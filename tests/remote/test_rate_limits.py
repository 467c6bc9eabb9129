"""429 and Retry-After. Waits of minutes run on a clock that the test moves."""

import gzip
import math
import signal
import threading
import time
from email.utils import formatdate
from types import SimpleNamespace

import numpy as np
import pytest

import feedline as fl
from feedline._storage import heartbeat
from feedline._storage.background import background
from feedline._storage.memory_cache import CacheEntry, MemoryCache
from feedline._storage.remote.waiting import rate_limit_of
from tests.remote.corpora import write_corpus
from tests.remote.fakes import Google, Web
from tests.remote.servers import Fault

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def _forget_limits():
    """A later test's server may get the same port."""
    yield
    rate_limit_of.cache_clear()


@pytest.fixture
def clock(monkeypatch):
    """A sleep takes no time, and is added to `now`."""

    def sleep(seconds):
        clock.now += max(seconds, 0.001)

    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now, time=lambda: 1.7e9 + clock.now, sleep=sleep)
    monkeypatch.setattr("feedline._storage.remote.waiting.time", clock)
    return clock


@pytest.fixture
def web(tmp_path):
    with Web(write_corpus(tmp_path / "web", 1, 40, pack=gzip.compress)) as server:
        server.url = f"{server.endpoint}/000.jsonl"
        yield server


def limit(server, seconds, now=time.monotonic, status=429, headers=dict, when=lambda request: True):
    """Refuses requests for this long from the first one. Returns a list that gets the times of the refusals."""
    times = []

    def is_refused(request):
        if when(request) and (not times or now() < times[0] + seconds):
            times.append(now())
            return True
        return False

    server.faults.append(Fault(status, math.inf, is_refused, headers=headers))
    return times


ASKING = {
    "seconds": (429, {"Retry-After": "290"}),
    "unavailable": (503, {"retry-after": "290"}),
    "date": (503, {"Retry-After": formatdate(1.7e9 + 290, usegmt=True)}),
    "date on another clock": (
        429,
        {"Retry-After": formatdate(1290, usegmt=True), "Date": formatdate(1000, usegmt=True)},
    ),
    "window": (429, {"RateLimit": '"resolvers";r=0;t=290'}),
}


@pytest.mark.parametrize("asking", ASKING)
@pytest.mark.parametrize("path", ["/000.jsonl", "/revision/", "/tree/", "/signed/"])
def test_a_server_is_left_alone_for_as_long_as_it_asks(web, hub, clock, caplog, asking, path):
    server, (status, headers) = web if path == "/000.jsonl" else hub, ASKING[asking]
    refusals = limit(server, 290, clock.monotonic, status, lambda: headers, lambda request: path in request.path)
    url, options = (f"{web.url}?sig=SECRET", None) if server is web else (f"{hub.url}/data/000.jsonl", hub.options)
    assert fl.files(url, storage_options=options)[0]["data"]
    assert refusals == [0] * (2 if server is web else 1)  # obstore hides the headers, so a second request reads them.
    assert clock.now == pytest.approx(290, abs=0.1)
    assert ["Waiting 290 s, as it asks" in line and "SECRET" not in line for line in caplog.messages] == [True]


@pytest.mark.parametrize("headers", [{}, {"Retry-After": "0"}, {"Retry-After": "soon"}, {"Retry-After": "-5"}])
def test_a_limit_that_names_no_time_is_outlasted(tmp_path, web, clock, caplog, headers):
    with Google(tmp_path) as bucket:
        for server, url, options in [(web, web.url, None), (bucket, "gs://bucket/web", bucket.options)]:
            refusals = limit(server, 310, clock.monotonic, headers=lambda: headers)
            assert fl.files(url, storage_options=options)[0]["data"] == web.objects["/000.jsonl"]
            assert len(set(refusals)) < 45
    assert len(caplog.messages) == 2


@pytest.mark.parametrize(("asked", "least"), [(None, 450), ("100", 400), ("86400", 0)])
def test_a_limit_that_does_not_end_is_an_error_within_eight_minutes(web, clock, asked, least):
    data = fl.files(web.url)
    limit(web, math.inf, clock.monotonic, headers=lambda: {"retry-after": asked})
    with pytest.raises(fl.DataError, match=r"000\.jsonl: the server limits the rate of requests \(429"):
        list(data.skip_errors())
    assert least <= clock.now <= (least and 480)
    web.reset()
    assert data[0]["data"]


def test_a_busy_server_that_still_answers_is_not_taken_for_one_long_limit(clock):
    """Of each round of requests it refuses some at once, and answers the others during the pause."""
    limit = rate_limit_of("http://busy", "")
    while clock.now < 600:
        assert limit.note_refusal("429", None, waited=0)
        limit.note_success()
        assert limit.seconds_left < 1
        clock.sleep(limit.seconds_left + 1)


def test_a_prefetch_does_not_keep_asking_a_busy_server(web, clock):
    data = fl.files(web.url)
    refusals = limit(web, math.inf, clock.monotonic)
    data.source.prefetch(np.arange(1))
    wait_until(lambda: refusals)
    background.stop(30)
    assert len(set(refusals)) == 3


def test_threads_wait_together_and_the_wait_is_logged_once(hub, caplog, monkeypatch):
    monkeypatch.setattr("feedline._storage.remote.waiting.WORTH_A_WARNING", 0.5)
    hub.push({f"many/{number}": b"%d" % number for number in range(150)})
    hub.page = 1000
    data = fl.files(f"{hub.url}/many", storage_options=hub.options).batch(150)
    refusals = limit(hub, 0.9, headers=lambda: {"retry-after": "1"})
    with fl.Loader(data, workers=0) as loader:
        assert sorted(map(int, next(iter(loader))["data"])) == list(range(150))
    assert 1 <= len(refusals) <= 65  # Each thread that was already asking.
    assert len(caplog.messages) == 1


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.mark.parametrize("fetcher", ["the worker", "another rank"])
def test_a_wait_longer_than_the_timeout_is_no_stall(web, fetcher):
    data = fl.files(web.url)
    refusals = limit(web, 3.5, headers=lambda: {"retry-after": "4"})  # Too long for a prefetch, which leaves it.
    if fetcher == "another rank":
        threading.Thread(target=data.__getitem__, args=[0], daemon=True).start()
        wait_until(lambda: refusals)
    with fl.Loader(data.batch(1), workers=1, executor="thread", timeout=1) as loader:
        assert [batch["data"] for batch in loader] == [[web.objects["/000.jsonl"]]]
        assert loader.stats().restarts == 0
    assert refusals


def test_a_thread_that_waits_for_anothers_entry_in_memory_shares_its_heartbeat():
    cache, is_making, has_beaten = MemoryCache(), threading.Event(), threading.Event()

    def make():
        is_making.set()
        deadline = time.monotonic() + 10
        while not has_beaten.wait(0.01) and time.monotonic() < deadline:
            heartbeat.beat()
        return CacheEntry("made")

    threading.Thread(target=cache.get, args=("key", make), daemon=True).start()
    assert is_making.wait(10)
    assert heartbeat.while_calling(has_beaten.set, lambda key: cache.get(key, make), "key").value == "made"
    assert has_beaten.is_set()


@pytest.mark.parametrize("workers", [0, 2])
def test_ctrl_c_and_close_end_a_wait(web, workers):
    data = fl.files(web.url).skip_errors().batch(1)
    refusals = limit(web, math.inf, headers=lambda: {"retry-after": "400"})
    before, main, is_over = set(threading.enumerate()), threading.get_ident(), threading.Event()

    def interrupt_the_wait():
        wait_until(lambda: len(refusals) >= 2 or is_over.is_set())
        if not is_over.wait(0.3):
            signal.pthread_kill(main, signal.SIGINT)

    handler = signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background job ignores it.
    try:
        threading.Thread(target=interrupt_the_wait, daemon=True).start()
        with pytest.raises(KeyboardInterrupt), fl.Loader(data, workers=workers, executor="thread") as loader:
            next(iter(loader))
    finally:
        is_over.set()
        signal.signal(signal.SIGINT, handler)
    assert not [thread for thread in set(threading.enumerate()) - before if thread.name == "feedline-worker"]

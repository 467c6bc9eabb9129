"""The fork server: the process that forks workers, and kills them all when the training process is gone."""

import ctypes
import importlib
import json
import os
import select
import signal
import socket
import subprocess
import sys
import traceback
from collections.abc import Sequence
from contextlib import suppress
from typing import NoReturn

from feedline._workers.processes.channel import Channel
from feedline._workers.processes.recorder import Recorder
from feedline._workers.processes.worker import serve

_STOP_SECONDS = 5.0
_PR_SET_PDEATHSIG = 1
_BOOTSTRAP = f"import json, sys; sys.path[:] = json.loads(sys.argv[1]); from {__name__} import main; main()"

# Each worker has one core's share of the machine, whatever the training process's own settings are.
_ONE_THREAD = {"TOKENIZERS_PARALLELISM": "false"} | dict.fromkeys(
    (
        "OMP_NUM_THREADS",
        "MKL_NUM_THREADS",
        "OPENBLAS_NUM_THREADS",
        "VECLIB_MAXIMUM_THREADS",
        "NUMEXPR_NUM_THREADS",
        "NUMBA_NUM_THREADS",
        "OPENCV_FOR_THREADS_NUM",
        "RAYON_NUM_THREADS",
        "POLARS_MAX_THREADS",
    ),
    "1",
)

# A tokenizer spends half its time in glibc's allocator, which by default caches only seven small blocks of a size, and
# returns each large one to the kernel.
_TUNABLES = {"tcache_count": 512, "mxfast": 160, "mmap_threshold": 32 << 20, "trim_threshold": 64 << 20}
_ALLOCATOR = {"GLIBC_TUNABLES": ":".join(f"glibc.malloc.{name}={value}" for name, value in _TUNABLES.items())}


class ForkServer:
    """The training process's handle on the fork server. `preload` names modules to import once for all workers."""

    def __init__(self, preload: Sequence[str]) -> None:
        ours, theirs = socket.socketpair()
        ours.settimeout(600)
        self._channel = Channel(ours)
        with theirs:
            path = json.dumps([entry for entry in sys.path if isinstance(entry, str)])
            self._process = subprocess.Popen(
                [sys.executable, "-c", _BOOTSTRAP, path, str(theirs.fileno()), str(os.getpid()), *preload],
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                env=_ALLOCATOR | os.environ | _ONE_THREAD,
                start_new_session=True,  # Ctrl-C is for the training process to act on.
            )

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def fork(self, connection: socket.socket, recorder: Recorder, serialized: int, spans: Sequence[slice]) -> None:
        """Asks for a worker. If none starts, `connection` closes, as it does when a worker dies."""
        try:
            self._channel.send(spans, [connection.fileno(), recorder.descriptor, serialized])
        except ConnectionError:  # A killed process closes its socket some time before it counts as ended.
            self.stop()

    def stop(self) -> None:
        self._process.terminate()
        try:
            self._process.wait(_STOP_SECONDS)
        except subprocess.TimeoutExpired:
            self._process.kill()
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(_STOP_SECONDS)
        self._channel.socket.close()


def main() -> NoReturn:
    descriptor, parent, *preload = sys.argv[2:]
    for name in ("numpy.random", *preload):  # NumPy imports `random` late, slowing each worker's first task.
        with suppress(ImportError):
            importlib.import_module(name)
    if preload and _has_threads():  # Then forking is unsafe, and each worker must import for itself.
        os.execv(sys.executable, [sys.executable, "-c", _BOOTSTRAP, *sys.argv[1:4]])
    _Forker(Channel(_blocking(int(descriptor)))).run(int(parent))
    os._exit(0)


class _Forker:
    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._workers: dict[int, tuple[socket.socket, Recorder]] = {}
        self._signals = socket.socketpair()
        self._signals[1].setblocking(False)
        signal.set_wakeup_fd(self._signals[1].fileno(), warn_on_full_buffer=False)
        for number in (signal.SIGCHLD, signal.SIGTERM):
            signal.signal(number, lambda *_: None)

    def run(self, parent: int) -> None:
        poll = select.poll()  # The socket keeps the number it had in the parent, which may be too high for `select`.
        for source in (self._channel.socket, self._signals[0]):
            poll.register(source, select.POLLIN)
        try:
            # The socket alone would not show the parent's death if a fork of the parent lived on.
            while os.getppid() == parent:
                ready = dict(poll.poll(500))
                if self._signals[0].fileno() in ready and signal.SIGTERM in self._signals[0].recv(4096):
                    break
                self._reap()
                for spans in self._channel.receive() if self._channel.socket.fileno() in ready else ():
                    self._fork(spans)
        except EOFError:
            pass
        finally:
            for pid in self._workers:
                _kill_with_children(pid)
            for pid in self._workers:
                os.waitpid(pid, 0)

    def _fork(self, spans: Sequence[slice]) -> None:
        connection, descriptor, serialized = (self._channel.descriptors.popleft() for _ in range(3))
        worker, fork_server = (_blocking(connection), Recorder(descriptor)), os.getpid()
        if pid := os.fork():
            os.close(serialized)
            worker[1].note_started(pid)
            self._workers[pid] = worker
            return
        try:
            self._become_worker(fork_server)
            serve(*worker, serialized, spans)
        except SystemExit as stop:
            os._exit(stop.code if isinstance(stop.code, int) else 1)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(1)

    def _become_worker(self, fork_server: int) -> None:
        os.setpgid(0, 0)
        if sys.platform == "linux":
            ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        if os.getppid() != fork_server:
            os._exit(1)
        signal.set_wakeup_fd(-1)
        for number in (signal.SIGCHLD, signal.SIGTERM):
            signal.signal(number, signal.SIG_DFL)
        for inherited in (self._channel.socket, *self._signals):
            inherited.close()
        for descriptor in self._channel.descriptors:
            os.close(descriptor)
        for pid in list(self._workers):
            self._forget(pid)

    def _reap(self) -> None:
        while self._workers:
            pid, status = os.waitpid(-1, os.WNOHANG)
            if not pid:
                return
            if pid in self._workers:
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(pid, signal.SIGKILL)
                # The socket stays open until here, so whoever sees it close can also read how the worker ended.
                self._workers[pid][1].note_ended(os.waitstatus_to_exitcode(status))
                self._forget(pid)

    def _forget(self, pid: int) -> None:
        connection, recorder = self._workers.pop(pid)
        connection.close()
        os.close(recorder.descriptor)


def _blocking(descriptor: int) -> socket.socket:
    """A blocking socket. `socket.setdefaulttimeout` in the training process would leave both ends non-blocking."""
    connection = socket.socket(fileno=descriptor)
    connection.setblocking(True)
    return connection


def _kill_with_children(pid: int) -> None:
    for kill in (os.kill, os.killpg):
        with suppress(ProcessLookupError, PermissionError):
            kill(pid, signal.SIGKILL)


def _has_threads() -> bool:
    try:
        return len(os.listdir("/proc/self/task")) > 1
    except OSError:
        return True

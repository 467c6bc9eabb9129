"""Seeing and starting real processes."""

import contextlib
import os
import subprocess
import sys
import textwrap
import time

import psutil


def descendants(pid=None):
    return alive(psutil.Process(pid).children(recursive=True))


def alive(processes):
    found = []
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                found.append(process)
    return found


def workers():
    return [worker for fork_server in psutil.Process().children() for worker in alive(fork_server.children())]


def eventually(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return found


def first_time(flag):
    """True for one caller among all processes."""
    try:
        os.close(os.open(flag, os.O_CREAT | os.O_EXCL))
    except FileExistsError:
        return False
    return True


@contextlib.contextmanager
def script(folder, code, *prefix):
    """A running script with no `__main__` guard, in a process group of its own, as a shell would start it."""
    path = folder / f"script-{time.monotonic_ns()}.py"
    path.write_text(textwrap.dedent(code))
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, "start_new_session": True}
    with subprocess.Popen([*prefix, sys.executable, "-u", path], **options) as process:
        try:
            yield process
        finally:
            process.kill()


def output_of(folder, code, *prefix):
    with script(folder, code, *prefix) as process:
        output = process.communicate(timeout=120)[0]
    assert process.returncode == 0, output
    return output

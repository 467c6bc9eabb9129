"""What runs in a worker process."""

import faulthandler
import os
import pickle
import socket
import sys
from collections.abc import Sequence
from contextlib import suppress

from feedline._workers.processes.batches import SharedBuffers
from feedline._workers.processes.channel import Channel
from feedline._workers.processes.memory import map_file
from feedline._workers.processes.recorder import STACK_SIGNAL, Recorder
from feedline._workers.serialization import Failure, LoadedFunction


def serve(connection: socket.socket, recorder: Recorder, serialized: int, spans: Sequence[slice]) -> None:
    """Answers tasks in order until the other end closes."""
    faulthandler.enable(recorder.descriptor)
    faulthandler.register(STACK_SIGNAL, recorder.descriptor)
    channel = Channel(connection)
    try:
        memory = map_file(serialized, private=True)  # So all workers share one copy of the function's arrays.
        loaded = LoadedFunction(memory[spans[0]].data, [memory[span] for span in spans[1:]])
    except Exception as error:
        channel.send(Failure.to_load(error))
        return
    loaded.register_classes()
    workspace = SharedBuffers(recorder.numbers)
    recorder.note_ready()
    with suppress(EOFError):
        while True:
            for task, returned in channel.receive():
                workspace.released += returned
                _answer(task, loaded, workspace, channel)


def _answer(task: bytes, loaded: LoadedFunction, workspace: SharedBuffers, channel: Channel) -> None:
    workspace.beat()
    try:
        reply, descriptors = workspace.reply(loaded.function(pickle.loads(task), workspace), loaded)
    except Exception as error:
        reply, descriptors = workspace.reply(Failure.of(error), loaded)
    workspace.beat()
    for stream in (sys.stdout, sys.stderr):  # A worker ends by a kill, which would lose what a function printed.
        with suppress(OSError, ValueError, AttributeError):
            stream.flush()
    channel.send(reply, descriptors)
    for descriptor in descriptors:
        os.close(descriptor)

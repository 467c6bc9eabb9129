"""What runs in a worker process."""

import faulthandler
import os
import socket
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from feedline._workers.processes.batches import SharedBuffers
from feedline._workers.processes.channel import Channel
from feedline._workers.processes.memory import map_file
from feedline._workers.processes.recorder import STACK_SIGNAL, Recorder
from feedline._workers.shipping import Failure, Unpacked


def serve(connection: socket.socket, recorder: Recorder, parcel: int, places: Sequence[slice]) -> None:
    """Answers tasks in order until the other end closes."""
    faulthandler.enable(recorder.descriptor)
    faulthandler.register(STACK_SIGNAL, recorder.descriptor)
    channel = Channel(connection)
    try:
        memory = map_file(parcel, private=True)  # So all workers share one copy of the function's arrays.
        unpacked = Unpacked(memory[places[0]].data, [memory[place] for place in places[1:]])
    except Exception as error:
        channel.send(Failure.to_load(error))
        return
    workspace = SharedBuffers(recorder.numbers)
    recorder.note_ready()
    with suppress(EOFError):
        while True:
            for task, returned in channel.receive():
                workspace.released += returned
                _answer(task, unpacked, workspace, channel)


def _answer(task: Any, unpacked: Unpacked, workspace: SharedBuffers, channel: Channel) -> None:
    workspace.mark()
    try:
        reply, descriptors = workspace.reply([unpacked.function(task, workspace)], unpacked)
    except Exception as error:
        reply, descriptors = workspace.reply(unpacked.portable(error), unpacked)
    workspace.mark()
    for stream in (sys.stdout, sys.stderr):  # A worker ends by a kill, which would lose what a function printed.
        with suppress(OSError, ValueError, AttributeError):
            stream.flush()
    channel.send(reply, descriptors)
    for descriptor in descriptors:
        os.close(descriptor)

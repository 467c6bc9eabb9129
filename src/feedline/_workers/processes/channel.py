"""Messages, with file descriptors, over a Unix socket."""

import pickle
import socket
from collections import deque
from collections.abc import Sequence
from typing import Any

_HEADER = 8
_MOST_DESCRIPTORS = 253  # The kernel's limit for one message.


class Channel:
    """One end of a socket. If it is non-blocking, no call waits, even for a peer that stops in mid-message."""

    def __init__(self, connection: socket.socket) -> None:
        self.socket = connection
        self.descriptors: deque[int] = deque()
        """The descriptors received so far. They arrive no later than their message."""
        self.unsent = bytearray()
        self._received = bytearray()

    def send(self, message: Any, descriptors: Sequence[int] = ()) -> None:
        """Sending descriptors needs a blocking socket. On a non-blocking one, call `flush` until `unsent` is empty."""
        data = pickle.dumps(message, 5)
        self.unsent += len(data).to_bytes(_HEADER, "little") + data
        if descriptors:
            del self.unsent[: socket.send_fds(self.socket, [self.unsent], descriptors)]
        self.flush()

    def flush(self) -> None:
        try:
            while self.unsent:
                del self.unsent[: self.socket.send(self.unsent, getattr(socket, "MSG_NOSIGNAL", 0))]
        except BlockingIOError:
            pass
        except ConnectionError:  # The peer is gone, as `receive` will tell.
            self.unsent.clear()

    def receive(self) -> list[Any]:
        """The messages that one read completes. Raises `EOFError` once the peer is gone."""
        try:
            data, descriptors, flags, _ = socket.recv_fds(self.socket, 1 << 17, _MOST_DESCRIPTORS)
        except BlockingIOError:
            return []
        except ConnectionError:
            raise EOFError from None
        self.descriptors += descriptors
        if flags & socket.MSG_CTRUNC:
            raise OSError("This process has too many open files to receive a batch.\nRaise the limit with `ulimit -n`.")
        if not data:
            raise EOFError
        self._received += data
        messages = []
        while len(self._received) >= (end := _HEADER + int.from_bytes(self._received[:_HEADER], "little")):
            messages.append(pickle.loads(self._received[_HEADER:end]))
            del self._received[:end]
        return messages

"""The launcher's end of the socket to its host. It never blocks, so a busy host cannot hold up a kill."""

import contextlib
import math
import selectors
import socket
import time
from collections.abc import Callable

from aioyarn.actors.node.launcher import processes
from aioyarn.protocols import codec
from aioyarn.protocols.wire import Message

# From 128 KiB on, glibc would map and unmap a buffer for each read.
_READ_BYTES = 2**16
# A host handles a dozen exits at once in half the time that it needs for them one by one.
_BATCH_SECONDS = 0.01


class HostLink:
    """Calls `on_loss` when the host hangs up or dies. While `has_unread`, `take` may have a message.

    `flush_at` is when to call `flush` even if the socket does not become writable.
    """

    def __init__(
        self, selector: selectors.BaseSelector, link: socket.socket, pid: int, on_loss: Callable[[], None]
    ) -> None:
        self.is_gone = self.has_unread = self._awaits_writable = False
        self.flush_at = math.inf
        self._selector = selector
        self._link = link
        self._on_loss = on_loss
        self._reader = codec.FrameReader()
        self._unsent = bytearray()
        self._flushed_at = 0.0
        self._is_running = processes.watch(pid)
        link.setblocking(False)
        selector.register(link, selectors.EVENT_READ, self._read)

    @property
    def has_unsent(self) -> bool:
        """Whether there is something to flush without waiting for the socket."""
        return self.flush_at != math.inf

    def check_alive(self) -> None:
        """Call `on_loss` if the host has died. A forked child of it may still hold the socket open."""
        if not self.is_gone and not self._is_running():
            self._on_loss()

    def send(self, message: Message, may_wait: bool = False) -> None:
        """Queue a message. One that `may_wait` is not due until `_BATCH_SECONDS` after the last flush."""
        if not self.is_gone:
            self._unsent += codec.encode_message(message)
            self.flush_at = min(self.flush_at, self._flushed_at + _BATCH_SECONDS if may_wait else 0)

    def flush(self, only_if_due: bool) -> None:
        if not self._unsent:
            return
        now = time.monotonic()
        if only_if_due and now < self.flush_at and not self._awaits_writable:
            return
        self._flushed_at, self.flush_at = now, math.inf
        with contextlib.suppress(OSError):  # The socket is full, or it is broken, which `_read` will notice.
            del self._unsent[: self._link.send(self._unsent)]
        if self._awaits_writable != bool(self._unsent):
            self._awaits_writable = bool(self._unsent)
            events = selectors.EVENT_READ | (selectors.EVENT_WRITE if self._unsent else 0)
            self._selector.modify(self._link, events, self._read)

    def take(self) -> Message | None:
        """Return the host's next message, or None if no whole one has arrived."""
        frame = self._reader.take() if self.has_unread else None
        self.has_unread = frame is not None
        return None if frame is None else codec.decode_message(frame)

    def _read(self, _: int) -> None:
        try:
            data = self._link.recv(_READ_BYTES)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        if data:
            self._reader.feed(data)
            self.has_unread = True
        elif not self.is_gone:  # A new host may have replaced this one earlier in the same `select`.
            self._on_loss()

    def close(self) -> None:
        self.is_gone, self.has_unread = True, False
        self._unsent.clear()
        self.flush_at = math.inf
        self._selector.unregister(self._link)
        self._link.close()

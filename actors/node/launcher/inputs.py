"""Writes the containers' streamed stdin, and reads workers' replies. It never blocks the launcher's loop."""

import fcntl
import math
import os
import selectors
import sys
import termios
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Literal

from aioyarn.actors.node.launcher.spawning import ProcessTree
from aioyarn.protocols.messages.launcher import InputTaken, ProcessMessage
from aioyarn.protocols.stdin import MAX_STDIN_PIECE, REPLY_COUNT_BYTES, StdinPiece, StdinProgress

# No event says that a pipe has been emptied. So it is looked at after pauses that grow between these two.
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.002, 0.1
_READ_BYTES = 2**16
_MAX_DRAIN_BYTES = 2**20  # A pipe can be enlarged to this.


@dataclass(eq=False, slots=True)
class _Replies:
    """A worker's second pipe. `unseen` has been read, and follows the `seen` bytes that the client has."""

    descriptor: int
    seen: int = 0
    unseen: bytes = b""
    is_watched: bool = False

    def read(self, most: int) -> bool:
        """Read what there is, up to about `most` bytes in all. Return whether more may come."""
        try:
            while len(self.unseen) < most:
                if not (data := os.read(self.descriptor, _READ_BYTES)):
                    return False
                self.unseen += data
        except BlockingIOError:
            pass
        return True


@dataclass(eq=False, slots=True)
class _Pipe:
    """`descriptor` is None once the input is whole. `piece` is the one that has no answer yet."""

    tree: ProcessTree
    descriptor: int | None
    written: int = 0
    piece: StdinPiece | None = None
    is_watched: bool = False
    pause: float = _FIRST_PAUSE_SECONDS
    replies: _Replies | None = None
    timeout: float = math.inf

    def restart_timeout(self) -> None:
        """A worker's timeout is for each call. One begins when it is sent, or with the reply before it."""
        if self.replies is not None:
            self.tree.times_out_at = time.monotonic() + self.timeout

    def count_read(self) -> int:
        if self.descriptor is None:
            return 0
        unread = int.from_bytes(fcntl.ioctl(self.descriptor, termios.FIONREAD, bytes(4)), sys.byteorder)
        return max(0, self.written - unread)  # A command can open its stdin again, and write to it.


class InputPipes:
    """Holds at most one piece for each container. Call `check_reads` at `due_at`."""

    def __init__(self, selector: selectors.BaseSelector, send: Callable[[ProcessMessage], None]) -> None:
        self.due_at = math.inf
        self._selector = selector
        self._send = send
        self._pipes: dict[ProcessTree, _Pipe] = {}
        self._awaiting_read: dict[_Pipe, float] = {}  # When to look at each again.

    def add(self, tree: ProcessTree, write_end: int) -> None:
        self._pipes[tree] = _Pipe(tree, write_end)

    def add_replies(self, tree: ProcessTree, read_end: int, timeout: float) -> None:
        os.set_blocking(read_end, False)
        self._pipes[tree].replies, self._pipes[tree].timeout = _Replies(read_end), timeout

    def write(self, tree: ProcessTree, piece: StdinPiece) -> None:
        """Take a piece in place of any earlier one, whose sender has given it up."""
        if (pipe := self._pipes.get(tree)) is not None:
            pipe.piece, pipe.pause = piece, _FIRST_PAUSE_SECONDS
            self._watch_replies(pipe, False)
            self._advance(pipe)

    def _advance(self, pipe: _Pipe, _: int = 0) -> None:
        if (piece := pipe.piece) is None:
            return
        if pipe.descriptor is None or piece.offset > pipe.written:
            self._answer(pipe, "whole" if pipe.descriptor is None else "open")
            return
        try:
            while rest := memoryview(piece.data)[pipe.written - piece.offset :]:
                pipe.written += os.write(pipe.descriptor, rest)
                pipe.restart_timeout()
        except BlockingIOError:
            self._watch(pipe, True)
            return
        except OSError:
            self._watch(pipe, False)
            if not pipe.tree.terminated:  # Otherwise the command has not chosen to stop reading.
                self._answer(pipe, "closed")
            return
        self._watch(pipe, False)
        if piece.is_last and pipe.written == piece.offset + len(piece.data):
            os.close(pipe.descriptor)
            pipe.descriptor = None
            self._answer(pipe, "whole")
        elif piece.replies_seen is not None and pipe.replies is not None:
            self._await_replies(pipe, pipe.replies, piece.replies_seen)
        elif piece.until_read and pipe.count_read() < pipe.written:
            self._awaiting_read[pipe] = due = time.monotonic() + pipe.pause
            self.due_at, pipe.pause = min(self.due_at, due), min(pipe.pause * 1.5, _LONGEST_PAUSE_SECONDS)
        else:
            self._answer(pipe, "open")

    def _await_replies(self, pipe: _Pipe, replies: _Replies, seen: int) -> None:
        if replies.seen < seen <= replies.seen + len(replies.unseen):
            replies.seen, replies.unseen = seen, replies.unseen[seen - replies.seen :]
        before = len(replies.unseen)
        may_come = replies.read(MAX_STDIN_PIECE)
        if len(replies.unseen) > before:
            pipe.restart_timeout()
        if replies.unseen:
            self._answer(pipe, "open", replies.unseen)
        else:
            self._watch_replies(pipe, may_come)

    def _watch_replies(self, pipe: _Pipe, is_wanted: bool) -> None:
        if (replies := pipe.replies) is not None and is_wanted != replies.is_watched:
            replies.is_watched = is_wanted
            if is_wanted:
                self._selector.register(
                    replies.descriptor, selectors.EVENT_READ, partial(self._advance, pipe)
                )
            else:
                self._selector.unregister(replies.descriptor)

    def prolong_if_replying(self, tree: ProcessTree) -> None:
        """Give a worker whose timeout is due a new one, if it has replied or waits for its client to read."""
        if (pipe := self._pipes.get(tree)) is not None and (replies := pipe.replies) is not None:
            before = len(replies.unseen)
            replies.read(MAX_STDIN_PIECE)
            if len(replies.unseen) > before or before >= MAX_STDIN_PIECE:
                pipe.restart_timeout()
                self._advance(pipe)

    def check_reads(self, now: float) -> None:
        for pipe in [pipe for pipe, due in self._awaiting_read.items() if due <= now]:
            del self._awaiting_read[pipe]
            self._advance(pipe)
        self.due_at = min(self._awaiting_read.values(), default=math.inf)

    def _watch(self, pipe: _Pipe, is_wanted: bool) -> None:
        if is_wanted != pipe.is_watched and pipe.descriptor is not None:
            pipe.is_watched = is_wanted
            if is_wanted:
                self._selector.register(pipe.descriptor, selectors.EVENT_WRITE, partial(self._advance, pipe))
            else:
                self._selector.unregister(pipe.descriptor)

    def _answer(
        self, pipe: _Pipe, state: Literal["open", "whole", "closed", "ended"], replies: bytes = b""
    ) -> None:
        pipe.piece = None
        self._watch(pipe, False)
        self._watch_replies(pipe, False)
        self._awaiting_read.pop(pipe, None)
        progress = StdinProgress(state, pipe.written, pipe.count_read(), replies)
        self._send(InputTaken(pipe.tree.container, progress))

    def finish(self, tree: ProcessTree) -> bytes:
        """Close the pipes of a tree whose processes are all gone. Return a worker's last replies."""
        if (pipe := self._pipes.pop(tree, None)) is None:
            return b""
        if pipe.piece is not None:
            self._answer(pipe, "ended")
        if pipe.descriptor is not None:
            os.close(pipe.descriptor)
        if (replies := pipe.replies) is None:
            return b""
        replies.read(len(replies.unseen) + _MAX_DRAIN_BYTES)
        os.close(replies.descriptor)
        return replies.seen.to_bytes(REPLY_COUNT_BYTES) + replies.unseen

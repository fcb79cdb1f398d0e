"""A job's streamed stdin, which goes piece by piece from its client to a pipe that the launcher holds.

Each piece says where it belongs, and each answer says how far the pipe has got. So a piece that is repeated
is written once, and one that would leave a gap is never written. The pipe is closed only after the last
piece, or once the job's processes are gone. A command therefore never sees the end of a cut input.

A worker of an executor also writes *replies*, to a second pipe. They come back in the answers, and are
counted in the same way, so none is lost or repeated. Those that are left when the worker ends are its job's
value, after eight bytes that say how many came before them.
"""

from typing import Annotated, Literal

from msgspec import Meta

from aioyarn.protocols.jobs import Offset
from aioyarn.protocols.wire import Record

MAX_STDIN_PIECE = 2**18
REPLY_COUNT_BYTES = 8
NOT_RUN_AGAIN = "It was not run again, since its stdin cannot be sent a second time."


class StdinPiece(Record, frozen=True):
    """The answer to a piece comes once it is in the pipe, or with `until_read`, once it has been read.

    `replies_seen` counts the bytes of replies that the sender has. The answer then also waits for more.
    """

    offset: Offset
    data: Annotated[bytes, Meta(max_length=MAX_STDIN_PIECE)]
    is_last: bool = False
    until_read: bool = False
    replies_seen: Offset | None = None


class StdinProgress(Record, frozen=True):
    """How far one container's stdin has got. The counts are 0 where they are not known.

    Attributes:
        state: "open" takes more. "whole" has had the last piece. "closed" was closed by the command.
            "ended" means that the container has, and "away" that its node cannot be asked just now.
        written: The bytes that have gone into the pipe.
        read: Those of them that the command has read.
        replies: What follows the piece's `replies_seen`.
    """

    state: Literal["open", "whole", "closed", "ended", "away"]
    written: Offset = 0
    read: Offset = 0
    replies: bytes = b""

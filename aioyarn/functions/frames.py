"""The bytes that a function's process and its caller exchange. Nothing between them reads these.

A *frame* is a byte for its kind, eight for its length, and a payload. A single call leaves one frame as its
value. A worker reads one frame for each batch of calls, and writes frames in reply.
"""

import struct

HEADER = struct.Struct("!cQ")

# How a call has ended.
RETURNED = b"v"  # The payload is the pickled value.
RAISED = b"x"  # The length of a text, that text, and the pickled exception. The text is its traceback.
FAILED = b"f"  # A text that says why the call has neither a value nor an exception.

# From an executor to its worker.
BATCH = b"b"  # A pickled list with, for each call, a pickled function and its pickled arguments.

# From a worker. Between STARTED and the frame that ends it, a call may be running. No other may.
READY = b"r"  # The initializer has run.
STARTED = b"s"
GAVE_BACK = b"g"  # The batch's calls that have not started never will.
DONE = b"d"  # The batch is over. The payload is the seconds that it took.

SECONDS = struct.Struct("!d")
LENGTH = struct.Struct("!Q")


def frame(kind: bytes, payload: bytes = b"") -> bytes:
    return HEADER.pack(kind, len(payload)) + payload

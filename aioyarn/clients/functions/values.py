"""Turns what a function's process has written into the function's value, or its exception."""

import asyncio
import pickle
from typing import Any

from aioyarn.functions import frames

# Raised here, these would stop the caller's program or task, which is not what has happened.
_NOT_PASSED_ON = SystemExit, KeyboardInterrupt, GeneratorExit, asyncio.CancelledError


class NoValue(Exception):
    """The call has neither a value nor an exception that can be had here. The text says why."""


def unpack(kind: bytes, payload: bytes | memoryview) -> tuple[Any, BaseException | None]:
    """Return a call's value, or else its exception. Raises `NoValue`. This may run any code."""
    if kind == frames.RETURNED:
        try:
            return pickle.loads(payload), None
        except Exception as error:
            raise NoValue(f"The function's value cannot be unpickled here: {error!r}") from error
    if kind != frames.RAISED:
        raise NoValue(bytes(payload).decode(errors="replace").rstrip())
    start = frames.LENGTH.size
    end = start + frames.LENGTH.unpack(payload[:start])[0]
    try:
        raised = pickle.loads(payload[end:])
        problem = "would end the caller too" if isinstance(raised, _NOT_PASSED_ON) else ""
    except Exception as error:
        raised, problem = None, f"cannot be unpickled here ({error!r})"
    if problem or not isinstance(raised, BaseException):
        text = bytes(payload[start:end]).decode(errors="replace").rstrip()
        raise NoValue(f"The function has raised an exception that {problem or 'is none'}:\n{text}")
    return None, raised


def unpack_frame(value: bytes) -> tuple[Any, BaseException | None]:
    """Do as `unpack` with all that a single call has left."""
    size = frames.HEADER.size
    kind, length = frames.HEADER.unpack(value[:size].ljust(size))
    if kind not in (frames.RETURNED, frames.RAISED, frames.FAILED) or length != len(value) - size:
        raise NoValue("The function's process has ended without leaving a whole value")
    return unpack(kind, memoryview(value)[size:])

"""Turns what a function's process has written into the function's value, or its exception."""

import asyncio
import io
import pickle
from typing import Any
from weakref import WeakSet

from aioyarn.functions import frames

# Raised here, these would stop the caller's program or task, which is not what has happened.
_NOT_PASSED_ON = SystemExit, KeyboardInterrupt, GeneratorExit, asyncio.CancelledError

sent_classes: WeakSet[type] = WeakSet()  # The classes of this process that calls have taken along.


class NoValue(Exception):
    """The call has neither a value nor an exception that can be had here. The text says why."""


class _ValueUnpickler(pickle.Unpickler):
    """Leaves the caller's classes as they are. cloudpickle would put copies in place of their methods."""

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        if name != "_class_setstate" or not module.startswith("cloudpickle"):
            return found
        return lambda kind, state: kind if kind in sent_classes else found(kind, state)


def _load(data: bytes, start: int) -> Any:
    if not sent_classes:
        return pickle.loads(memoryview(data)[start:] if start else data)
    (file := io.BytesIO(data)).seek(start)
    return _ValueUnpickler(file).load()


def unpack(kind: bytes, data: bytes, start: int = 0) -> tuple[Any, BaseException | None]:
    """Return a call's value, or else its exception. Raises `NoValue`. This may run any code.

    The frame's payload is `data` from `start` on.
    """
    if kind == frames.RETURNED:
        try:
            return _load(data, start), None
        except Exception as error:
            raise NoValue(f"The function's value cannot be unpickled here: {error!r}") from error
    if kind != frames.RAISED:
        raise NoValue(data[start:].decode(errors="replace").rstrip())
    text_start = start + frames.LENGTH.size
    text_end = text_start + int.from_bytes(data[start:text_start])
    try:
        raised = _load(data, text_end)
        problem = "would end the caller too" if isinstance(raised, _NOT_PASSED_ON) else ""
    except Exception as error:
        raised, problem = None, f"cannot be unpickled here ({error!r})"
    if problem or not isinstance(raised, BaseException):
        text = data[text_start:text_end].decode(errors="replace").rstrip()
        raise NoValue(f"The function has raised an exception that {problem or 'is malformed'}:\n{text}")
    return None, raised


def unpack_frame(value: bytes) -> tuple[Any, BaseException | None]:
    """Do as `unpack` with all that a single call has left."""
    size = frames.HEADER.size
    kind, length = frames.HEADER.unpack(value[:size].ljust(size))
    if kind not in (frames.RETURNED, frames.RAISED, frames.FAILED) or length != len(value) - size:
        raise NoValue("The function's process has ended without leaving a whole value")
    return unpack(kind, value, size)

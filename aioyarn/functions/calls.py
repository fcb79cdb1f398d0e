"""Unpickles a call, runs it, and pickles how it has ended."""

import contextlib
import os
import pickle
import sys
import traceback
from collections.abc import Callable, Coroutine, Iterable
from importlib import import_module
from types import TracebackType
from typing import Any, BinaryIO

import cloudpickle

from aioyarn.functions import frames

# The kind of a frame that ends a call, and its payload.
Outcome = tuple[bytes, bytes]

_OUR_FOLDER = os.path.dirname(__file__)
_MISSING_MODULE = (
    "The function needs a module that its node cannot import. Install it there, send it with files=, or call "
    "cloudpickle.register_pickle_by_value on it. A sandbox must list its folder under read."
)


def run_once(call: int, value: int, preload: Iterable[str], limit: int) -> int:
    """Run the call in one file, write its outcome to the other, and return the exit code."""
    pid = os.getpid()
    kind, payload = outcome_of(lambda: _load_call(call, preload), limit)
    if os.getpid() == pid:  # The function may have forked, and returned twice.
        with open(value, "wb") as file:
            file.write(frames.HEADER.pack(kind, len(payload)))
            file.write(payload)
    return 0 if kind == frames.RETURNED else 1


def open_call(descriptor: int, preload: Iterable[str]) -> BinaryIO:
    for name in preload:
        import_module(name)
    return open(descriptor, "rb")


def _load_call(descriptor: int, preload: Iterable[str]) -> Callable[[], Any]:
    with open_call(descriptor, preload) as file:
        call: Callable[[], Any] = pickle.load(file)
    return call


def outcome_of(load: Callable[[], Callable[[], Any]], limit: int) -> Outcome:
    """Run the call that `load` returns. `SystemExit` is passed on, and so ends the process."""
    is_loaded = False
    try:
        call, is_loaded = load(), True
        value = call()
        if isinstance(value, Coroutine):
            import asyncio

            value = asyncio.run(value)
    except SystemExit:
        raise
    except BaseException as error:
        if not is_loaded and isinstance(error, ImportError):
            error.add_note(_MISSING_MODULE)
        return _raised(error, limit)
    try:
        payload: bytes = pickle.dumps(value) if type(value) in _PLAIN else cloudpickle.dumps(value)
    except Exception as error:
        return _failed(f"The function's value, a {type(value).__name__}, cannot be pickled: {error}")
    if len(payload) > limit:
        return _failed(f"The function's value takes {len(payload)} bytes, over the limit of {limit}")
    return frames.RETURNED, payload


# For values of these types the standard pickler is enough, and is quicker.
_PLAIN = {type(None), bool, int, float, str, bytes}


def _raised(error: BaseException, limit: int) -> Outcome:
    from tblib import pickling_support

    text = print_traceback(error).encode(errors="backslashreplace")
    try:
        pickling_support.install(error)
        pickled: bytes = cloudpickle.dumps(error)
    except Exception as problem:
        return _failed(f"The function's {type(error).__name__} cannot be pickled: {problem}", text)
    if len(text) + len(pickled) > limit:
        return _failed(f"The function's {type(error).__name__} is over the limit of {limit} bytes")
    return frames.RAISED, frames.LENGTH.pack(len(text)) + text + pickled


def _failed(why: str, traceback_text: bytes = b"") -> Outcome:
    _print(f"{why}\n")
    return frames.FAILED, f"{why}\n".encode(errors="backslashreplace") + traceback_text


def print_traceback(error: BaseException) -> str:
    """Take this package's frames off the exception's traceback, print the rest, and return that text."""
    top: TracebackType | None = error.__traceback__
    while top is not None and os.path.dirname(top.tb_frame.f_code.co_filename) == _OUR_FOLDER:
        top = top.tb_next
    _print(text := "".join(traceback.format_exception(error.with_traceback(top))))
    return text


def _print(text: str) -> None:
    with contextlib.suppress(Exception):  # The function may have closed or replaced the stream.
        sys.stderr.write(text)

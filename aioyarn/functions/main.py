"""Starts a function's process, and ends it.

A new interpreter has a socket as its stdin, on which the launcher sends one line of JSON. That either makes
it a fork server, or is a *handover*: it brings the descriptors, the directory and the variables of one
container. A fork server's child gets the same handover on a socket of its own.
"""

import atexit
import contextlib
import ctypes
import gc
import io
import json
import os
import socket
import sys
import threading
from collections.abc import Callable
from typing import Any, NoReturn

from aioyarn.functions import calls

_MAX_MESSAGE_BYTES = 2**18
_MAX_DESCRIPTORS = 6
_LANDLOCK_RESTRICT_SELF = 446  # It has this number on every processor.

Message = dict[str, Any]


def main() -> None:
    link = socket.socket(fileno=os.dup(0))
    message, descriptors = _receive(link)
    sys.argv[:] = [""]
    sys.path[:0] = message["path"]
    if "control" not in message:
        _run_container(link, message, descriptors, report_imports=lambda: None)
    from aioyarn.functions.fork_server import FunctionForkServer

    server = FunctionForkServer(link, message, *descriptors)
    link = server.serve()  # This returns only in a child.
    _run_container(link, *_receive(link), server.report_imports)


def _receive(link: socket.socket) -> tuple[Message, list[int]]:
    """Read up to the end of the stream. If the launcher has hung up without a word, it wants no process."""
    data, descriptors, _, _ = socket.recv_fds(link, _MAX_MESSAGE_BYTES, _MAX_DESCRIPTORS)
    if not data:
        os._exit(0)
    for descriptor in descriptors:
        os.set_inheritable(descriptor, False)
    with link.makefile("rb") as rest:
        return json.loads(data + rest.read()), descriptors


def _run_container(
    link: socket.socket, message: Message, descriptors: list[int], report_imports: Callable[[], None]
) -> NoReturn:
    link.close()
    stdin, stdout, stderr, call, value, *rulesets = descriptors
    for number, descriptor in enumerate((stdin, stdout, stderr)):
        os.dup2(descriptor, number)
        os.close(descriptor)
    pid, code = os.getpid(), 1
    try:
        _enter(message, rulesets)
        if message["is_worker"]:
            from aioyarn.functions.worker import Worker

            code = Worker(value, message["limit"], report_imports).serve(call, message["preload"])
        else:
            code = calls.run_once(call, value, message["preload"], message["limit"])
            report_imports()
    except SystemExit as exit:
        if not isinstance(exit.code, int | None):
            print(exit.code, file=sys.stderr)
        code = exit.code if isinstance(exit.code, int) else int(exit.code is not None)
    except BaseException as error:
        calls.print_traceback(error)
    finally:
        _exit(code, runs_handlers=os.getpid() == pid)


def _enter(message: Message, rulesets: list[int]) -> None:
    """Take on what a command gets from the way that it is started."""
    for ruleset in rulesets:  # A fork server may reach the folders of all its children, and this one may not.
        if ctypes.CDLL(None, use_errno=True).syscall(_LANDLOCK_RESTRICT_SELF, ruleset, 0):
            raise OSError(ctypes.get_errno(), "The function's process cannot be confined")
        os.close(ruleset)
    os.environ.update(message["env"])
    os.chdir(message["cwd"])
    if message["imports_from_cwd"]:
        sys.path.insert(0, message["cwd"])
    # The streams were made for other files. With line buffering, a kill loses no line that was printed.
    for name, number in (("stdin", 0), ("stdout", 1), ("stderr", 2)):
        stream = getattr(sys, f"__{name}__")
        if number:
            stream.reconfigure(line_buffering=True)
        setattr(sys, name, stream)


def _exit(code: int, runs_handlers: bool) -> NoReturn:
    """End as an interpreter does, but for freeing its modules, which would take longer than most calls."""
    try:
        if runs_handlers:
            threading._shutdown()  # type: ignore[attr-defined]
            atexit._run_exitfuncs()
        # A fork server has frozen its own objects, so only those of this process are listed.
        files = [each for each in gc.get_objects() if issubclass(type(each), _FILES)]
        for file in (*files, sys.stdout, sys.stderr):
            with contextlib.suppress(Exception):
                file.flush()
        ctypes.CDLL(None).fflush(None)
    finally:
        os._exit(code & 0xFF)


_FILES = io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom

"""A process that imports modules once, and forks a process for each call that needs them.

The launcher sends a request on the `control` socket, with a socket for the new process. The server forks
twice, so that the new process becomes the launcher's child and is reaped like any other container's. That
process reports on its socket, and then waits there for its handover. When its call is over, it tells the
server what it has imported, and the server imports that too.

To be rid of a module that has changed or is not safe to fork, the server executes itself anew.
"""

import contextlib
import gc
import json
import os
import select
import socket
import sys
from typing import Any, NoReturn

from aioyarn.functions import fork_safety
from aioyarn.functions.preloading import MustRenew, Preloader

_MAX_MESSAGE_BYTES = 2**16
_NAMES_PER_REPORT = 40


class FunctionForkServer:
    """`settings` is the launcher's message, or the one that the server has left for itself as it renewed."""

    def __init__(self, link: socket.socket, settings: dict[str, Any], control: int) -> None:
        link.close()
        self._settings = settings
        self._environment, self._directory = dict(os.environ), os.getcwd()
        self._control = socket.socket(fileno=control)
        self._reports, self._reporter = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._preloader = Preloader(settings)
        self._reported: set[str] = set()

    def serve(self) -> socket.socket:
        """Serve until the launcher hangs up. Return only in a new process, with that process's socket."""
        try:
            self._preloader.import_wanted()
            while True:
                ready, _, _ = select.select([self._reports, self._control], [], [])
                if self._reports in ready:
                    self._learn()
                elif (link := self._answer_request()) is not None:
                    return link
        except MustRenew:
            self._renew()

    def _learn(self) -> None:
        with contextlib.suppress(BlockingIOError):
            while True:
                self._preloader.learn(json.loads(self._reports.recv(_MAX_MESSAGE_BYTES, socket.MSG_DONTWAIT)))
        self._preloader.import_wanted()

    def _answer_request(self) -> socket.socket | None:
        # The request stays in the socket until the imports are done, so that it outlasts a renewal.
        if not (request := self._control.recv(_MAX_MESSAGE_BYTES, socket.MSG_PEEK)):
            os._exit(0)
        self._preloader.check_files()
        self._preloader.want(json.loads(request))
        self._preloader.import_wanted()
        _, [descriptor], _, _ = socket.recv_fds(self._control, _MAX_MESSAGE_BYTES, 1)
        os.set_inheritable(descriptor, False)
        link = socket.socket(fileno=descriptor)
        if not self._fork():
            link.close()
            return None
        self._become_container()
        link.send(b".")
        return link

    def _fork(self) -> bool:
        """Return True in the new process, once it is an orphan, and False in the server."""
        sys.stdout.flush()
        sys.stderr.flush()
        gc.freeze()  # A collection in the child would write to every object, and so copy all their pages.
        orphaned, server_has_waited = os.pipe()
        if middle := os.fork():
            os.waitpid(middle, 0)
            with contextlib.suppress(ChildProcessError):
                while os.waitpid(-1, os.WNOHANG)[0]:  # A renewal leaves two children.
                    pass
        elif os.fork():
            os._exit(0)
        os.close(server_has_waited)
        if not middle:
            os.read(orphaned, 1)
        os.close(orphaned)
        return not middle

    def _become_container(self) -> None:
        os.setsid()
        self._control.close()
        self._reports.close()
        self._reported = set(sys.modules)
        fork_safety.refresh_after_fork()

    def report_imports(self) -> None:
        """In a child, tell the server of the modules that are new since the last report."""
        if len(sys.modules) == len(self._reported):
            return
        new = [name for name in list(sys.modules) if name not in self._reported]
        self._reported = set(sys.modules)
        with contextlib.suppress(Exception):  # The server has gone, or the call has closed the socket.
            # A module is listed once its import has ended. So backwards, each comes before those it imports.
            found = [each for name in reversed(new) if (each := self._preloader.describe(name))]
            for start in range(0, len(found), _NAMES_PER_REPORT):
                report = json.dumps(found[start : start + _NAMES_PER_REPORT]).encode()
                self._reporter.send(report, socket.MSG_DONTWAIT | socket.MSG_NOSIGNAL)

    def _renew(self) -> NoReturn:
        if not os.fork():
            self._hold_memory()
        ours, new_stdin = socket.socketpair()
        settings = json.dumps(self._settings | self._preloader.saved()).encode()
        if not os.fork():  # Another process must send the settings, which may be more than the socket holds.
            new_stdin.close()
            ours.sendall(settings[socket.send_fds(ours, [settings[:1]], [self._control.fileno()]) :])
            os._exit(0)
        os.dup2(new_stdin.fileno(), 0)
        for descriptor in fork_safety.open_descriptors().keys() - {0, 1, 2}:
            os.close(descriptor)  # A library may have opened one that `exec` would keep.
        os.chdir(self._directory)
        os.execve(sys.executable, sys.orig_argv, self._environment)

    def _hold_memory(self) -> NoReturn:
        """Keep the old pages while calls share them. Otherwise they would count as those calls' own."""
        self._control.close()
        self._reporter.close()
        with contextlib.suppress(OSError):
            while self._reports.recv(_MAX_MESSAGE_BYTES):
                pass
        os._exit(0)

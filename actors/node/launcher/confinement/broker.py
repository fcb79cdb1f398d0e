"""Answers the system calls that a job's filter hands to the launcher.

A call that names a process is judged by its numbers, and then let through. A call that names a path or an
address is carried out here, on a copy of its arguments, because the job could change them after a check.
"""

import contextlib
import errno
import os
import select

from aioyarn.actors.node.launcher import processes, tags
from aioyarn.actors.node.launcher.confinement import (
    connections,
    kernel,
    metadata,
    seccomp,
    shared_memory,
    terminals,
)
from aioyarn.actors.node.launcher.confinement.filters import SIGNAL_CALLS, TUNING_CALLS
from aioyarn.actors.node.launcher.confinement.paths import FileAccess, real_folder
from aioyarn.actors.node.launcher.confinement.seccomp import HeldCall
from aioyarn.protocols.sandbox import TenantAccess, outermost

_NAMES = {number: name for name, number in kernel.NUMBERS.items()}
_TARGETS = SIGNAL_CALLS | TUNING_CALLS | {"fcntl": 2}


class Broker:
    """Serves one job. The launcher calls `answer_next` whenever `listener` is readable.

    A filter has one listener, which a fork server's children share with it. So the server's broker passes
    their calls on to those in `by_tag`.
    """

    def __init__(
        self, listener: int, tenant: TenantAccess, container: str, files: FileAccess, own_folders: list[str]
    ) -> None:
        self.listener = listener
        self._files = files
        self.by_tag: dict[int, Broker] = {}
        self._shared_memory = f"{real_folder(tenant)}/shm"
        self._own_folders = [*own_folders, self._shared_memory]
        self.connector = connections.Connector(tenant, connections.application_of(container), self._may_write)

    def answer_next(self) -> bool:
        """Answer one call. Return False once the job has no process left, and so will never call again."""
        poll = select.poll()
        poll.register(self.listener, select.POLLIN)
        events = sum(found for _, found in poll.poll(0))
        if events & select.POLLIN:  # Otherwise `receive` would block.
            with contextlib.suppress(OSError):  # The caller was killed, or a signal interrupted its call.
                call = seccomp.receive(self.listener)
                (self.by_tag.get(tags.tag_of(call.thread), self) if self.by_tag else self)._answer(call)
        return not events & select.POLLHUP

    def close(self) -> None:
        self.connector.close()
        os.close(self.listener)

    def _answer(self, call: HeldCall) -> None:
        name = _NAMES[call.number]
        try:
            if name == "connect":
                self.connector.begin(call)
            elif name in shared_memory.PATH_POSITIONS:
                shared_memory.answer(name, call, self._shared_memory)
            elif name in metadata.LAYOUTS:
                metadata.change(name, call, self._may_write)
                call.finish()
            elif name == "ioctl":
                terminals.open_peer(call)
            else:
                _check_target(name, call)
                call.let_through()
        except OSError as error:
            call.finish(error.errno or errno.EPERM)
        except (OverflowError, ValueError):
            call.finish(errno.EINVAL)

    def _may_write(self, path: str) -> bool:
        return outermost(path, self._own_folders) is not None or self._files.may_write(path)


def _check_target(name: str, call: HeldCall) -> None:
    """Raise `OSError` unless the process or the group that a call names is of the caller's own job."""
    target, own_tag = call.integer(_TARGETS[name]), tags.tag_of(call.thread)
    if target == 0:  # The caller, or its group, which lies within the job's session.
        return
    if target == -1:
        raise OSError(errno.EPERM, "")
    member = target if target > 0 else _member_of(-target)
    session = os.getsid(member)  # It raises ESRCH if there is no such process.
    # Where tags cannot be set or read, only the session tells whose a process is.
    if not (tags.tag_of(member) == own_tag if own_tag else session == os.getsid(call.thread)):
        raise OSError(errno.EPERM, "")


def _member_of(group: int) -> int:
    """Return any process of a group. They share a session, so they all belong to the same job."""
    for pid in (group, *processes.all_pids()):
        with contextlib.suppress(OSError):
            if os.getpgid(pid) == group:
                return pid
    raise OSError(errno.ESRCH, "")

"""Starts a process at its level of confinement."""

import contextlib
import os
import threading
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain

from aioyarn.actors.node.launcher import tags
from aioyarn.actors.node.launcher.confinement import kernel, landlock, paths, rules, seccomp, shared_memory
from aioyarn.actors.node.launcher.confinement.broker import Broker
from aioyarn.actors.node.launcher.confinement.filters import SPAWNING_THREAD, Network, Profile, filter_for
from aioyarn.actors.node.launcher.confinement.landlock import Ruleset
from aioyarn.actors.node.launcher.confinement.support import KernelSupport
from aioyarn.actors.node.launcher.confinement.threads import OneUseThread
from aioyarn.protocols.sandbox import TenantAccess

# Under root, a guarded job keeps what it needs to read and write as before: CAP_CHOWN, CAP_DAC_OVERRIDE,
# CAP_FOWNER, CAP_FSETID, CAP_KILL, CAP_SETGID, CAP_SETUID, CAP_NET_BIND_SERVICE and CAP_IPC_LOCK.
_GUARD_CAPABILITIES = sum(1 << number for number in (0, 1, 3, 4, 5, 6, 7, 10, 14))
# The guard leaves devices and sockets alone. The cluster's own sockets check who calls.
_GUARD_RIGHTS = landlock.EVERYTHING & ~(landlock.IOCTL_DEV | landlock.RESOLVE_UNIX)


class Confiner:
    """Confines a launcher's children as far as `support` goes. It `is_durable` with a state directory."""

    def __init__(self, support: KernelSupport, is_durable: bool) -> None:
        self._support = support
        self._is_durable = is_durable
        self._rule_cache = rules.RuleCache()
        # The kernel compiles a filter as it installs it. So the thread for the next job does that ahead, on
        # the guess that it is like the last, while the launcher sees to other things.
        self._spare: tuple[Profile, OneUseThread[int | None]] | None = None
        self._capabilities = 0
        if support.landlock_abi or support.has_seccomp:
            self._capabilities = kernel.permitted_capabilities()
            # Landlock lets a job trace the thread that started it, and so reach the whole launcher's memory.
            kernel.forbid_tracing()

    def start(
        self, tenant: TenantAccess, container: str, stdin: int | None, spawn: Callable[[], int]
    ) -> tuple[int, Broker | None]:
        """Call `spawn` in a confined thread. Return its pid, and the broker for that job's calls.

        `stdin` is the file that holds the job's input, if it has one. Raises `OSError`.
        """
        support, is_sandbox = self._support, tenant.confinement.sandbox is not None
        if is_sandbox and not support.can_sandbox:
            raise OSError(
                f"This node cannot confine the job, so it was not run. {support.limitations[0].cause}. "
                "To run such jobs without the sandbox, set sandbox=False on the queue"
            )
        if not support.landlock_abi and not support.has_seccomp:
            return spawn(), None
        files = paths.FileAccess(tenant.confinement)
        profile = self._profile(tenant, files)
        own_read, own_write = paths.own_paths(tenant)
        with self._ruleset(profile) if profile.abi else contextlib.nullcontext() as ruleset:
            if ruleset is not None:
                self._add_rules(ruleset, tenant, files, own_read, own_write)
                if stdin is not None:  # So that /dev/stdin can be opened.
                    ruleset.add(ruleset.rule(stdin, landlock.READ_FILE, is_folder=False))
            pid, listener = self._take_thread(profile).run(partial(_restrict_and_spawn, ruleset, spawn))
        with contextlib.suppress(RuntimeError):  # No thread can be started just now.
            self._spare = profile, OneUseThread(partial(self._confine_thread, profile))
        return pid, None if listener is None else Broker(listener, tenant, container, files, own_write)

    @contextlib.contextmanager
    def for_forked(
        self, tenant: TenantAccess, container: str, folders: list[str], stdin: int | None
    ) -> Iterator[tuple[list[int], Broker]]:
        """Confine a fork server's child, which has the server's filter and rules, to its own `folders`.

        Yields the ruleset that the child must add, where there is Landlock, and a broker with no listener.
        """
        files = paths.FileAccess(tenant.confinement)
        profile, broker = self._profile(tenant, files), Broker(-1, tenant, container, files, folders)
        if not profile.abi:
            yield [], broker
            return
        with self._ruleset(profile) as ruleset:
            self._add_rules(ruleset, tenant, files, [], folders)
            if stdin is not None:
                ruleset.add(ruleset.rule(stdin, landlock.READ_FILE, is_folder=False))
            yield [ruleset.descriptor], broker

    def reach(self, tenant: TenantAccess) -> set[tuple[str, int]]:
        """Return the path and the inode of each file or folder that a process would get a rule for now."""
        found = set()
        for grant in paths.FileAccess(tenant.confinement).grants():
            with contextlib.suppress(OSError):
                found.add((grant.path, os.lstat(grant.path).st_ino))
        return found

    def _profile(self, tenant: TenantAccess, files: paths.FileAccess) -> Profile:
        support, is_sandbox = self._support, tenant.confinement.sandbox is not None
        has_own_shm = is_sandbox and not files.may_write(shared_memory.PATH)
        return Profile(
            is_sandbox, _network(tenant), support.landlock_abi, support.can_ask, tags.tag_limit(), has_own_shm
        )

    def _ruleset(self, profile: Profile) -> Ruleset:
        if not profile.is_sandbox:
            return Ruleset(profile.abi, _GUARD_RIGHTS, scopes=landlock.SCOPE_SIGNALS)
        tcp = landlock.BIND_TCP | landlock.CONNECT_TCP if profile.network == "own port" else 0
        scopes = landlock.SCOPE_SIGNALS | landlock.SCOPE_ABSTRACT_SOCKETS
        return Ruleset(profile.abi, landlock.EVERYTHING, tcp, scopes)

    def _add_rules(
        self,
        ruleset: Ruleset,
        tenant: TenantAccess,
        files: paths.FileAccess,
        read: list[str],
        write: list[str],
    ) -> None:
        if (work := tenant.confinement.work_folder) and tenant.confinement.sandbox is None:
            # A task could not make its work folder beside a private file. Made first, it gets a rule there.
            with contextlib.suppress(OSError):
                if files.may_write(paths.resolve_untrusted(work)):
                    os.makedirs(work)
        # A state directory often lies in the application's own folder, which Python must list to import from.
        grants = files.grants(unlisted="" if self._is_durable else write[0])
        if tenant.confinement.sandbox is None:
            self._rule_cache.allow(ruleset, files.hidden, grants)
        else:
            system = paths.system_grants(tenant.runtime, files.hidden)
            self._rule_cache.allow(ruleset, (tenant.runtime, files.hidden), system)
            rules.allow(ruleset, chain(grants, paths.gpu_grants() if tenant.has_gpus else ()))
            ruleset.allow_binding(tenant.port)
        for own, rights in ((read, landlock.READ), (write, landlock.WRITE)):
            rules.allow(ruleset, (paths.PathGrant(path, rights) for path in own))

    def _take_thread(self, profile: Profile) -> OneUseThread[int | None]:
        if self._spare is not None and self._spare[0] == profile and not self._spare[1].has_failed:
            (_, thread), self._spare = self._spare, None
            return thread
        self._drop_spare()
        return OneUseThread(partial(self._confine_thread, profile))

    def _drop_spare(self) -> None:
        spare, self._spare = self._spare, None
        with contextlib.suppress(OSError):
            if spare is not None and (listener := spare[1].run(lambda listener: listener)) is not None:
                os.close(listener)

    def tidy(self, now: float) -> None:
        """Close what has been kept ready for the next spawn."""
        self._rule_cache.drop_expired(now)
        self._drop_spare()

    def _confine_thread(self, profile: Profile) -> int | None:
        """Apply to the calling thread all that is the same for each job. Return the filter's listener."""
        kernel.forbid_new_privileges()
        if self._capabilities:
            kept = 0 if profile.is_sandbox else self._capabilities & _GUARD_CAPABILITIES
            kernel.keep_only_capabilities(kept)
        if not self._support.has_seccomp:
            return None
        program = seccomp.with_values(filter_for(profile), {SPAWNING_THREAD: threading.get_native_id()})
        listener = seccomp.install(program, with_listener=profile.can_ask)
        return None if listener is None else rules.move_up(listener)


def _restrict_and_spawn(
    ruleset: Ruleset | None, spawn: Callable[[], int], listener: int | None
) -> tuple[int, int | None]:
    try:
        if ruleset is not None:
            ruleset.restrict_this_thread()
        return spawn(), listener
    except BaseException:
        if listener is not None:
            os.close(listener)
        raise


def _network(tenant: TenantAccess) -> Network:
    sandbox = tenant.confinement.sandbox
    peers = tenant.confinement.peers
    if sandbox is None or sandbox.network:
        return "all and peers" if any(peer.startswith("unix:") for peer in peers or ()) else "all"
    if peers is not None:
        return "peers"
    return "own port" if tenant.port else "none"

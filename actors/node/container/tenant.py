"""What a node adds to a tenant's confinement, and what it tells the tenant when that is in the way."""

import os
import re
import site
import sys
from functools import cache, lru_cache
from importlib.util import find_spec

from msgspec.structs import replace

from aioyarn.actors.node.container.state_machine import Version
from aioyarn.actors.runtime.log import Log
from aioyarn.protocols.launch import LaunchContext
from aioyarn.protocols.messages.launcher import Exited
from aioyarn.protocols.messages.node import LaunchContainer
from aioyarn.protocols.sandbox import (
    CONFINED_NOTE,
    CONFINEMENT_VARIABLE,
    GUARD,
    TEMP_FOLDER,
    Confinement,
    TenantAccess,
    outermost,
)

_DENIED = re.compile(
    r"denied|not permitted|EACCES|EPERM|cross-device|name resolution|resolve host", re.IGNORECASE
)
_IN_THE_SANDBOX = (
    f"{CONFINED_NOTE} to its sandbox. To open a path, add it to sandbox.read or sandbox.write, and for "
    "the network set sandbox.network: on the queue for a user's token, or else on the job."
)
_UNDER_THE_GUARD = (
    f"{CONFINED_NOTE} by the guard, which hides the cluster's private files and other processes. It also "
    "cannot add a file to a folder above a private one: use a subfolder, or move the state directory or the "
    "configuration. With the cluster's token, sandbox=False lifts the guard."
)
_MISSING = re.compile(r"No such file|not found|No module named")
_IN_OWN_FOLDER = (
    f"{CONFINED_NOTE}, and ran in an empty folder of its own. To run it elsewhere, give it a cwd."
)
_SYSTEM_PROGRAMS = ("/bin", "/sbin", "/usr", "/nix", "/run/current-system")

log = Log(__name__)


def tenant_access(
    launch: LaunchContainer, version: Version, node_folder: str, own_folder: str, log_dir: str | None
) -> TenantAccess | None:
    """Return what the launcher needs to confine the container, or None if it is not a tenant's."""
    if launch.confinement is None:
        return None
    report_limitations()
    # A master and its containers read their application's folder, and the gateway's yarn-site.xml.
    shared = os.path.dirname(own_folder), f"{node_folder}/hadoop"
    read = () if launch.job else (*version.links.values(), *shared)
    is_sandbox = launch.confinement.sandbox is not None
    return TenantAccess(
        launch.confinement,
        own_folder,
        read,
        write=(log_dir,) if log_dir else (),
        runtime=_runtime_folders() if is_sandbox else (),
        has_gpus=launch.resource.gpus > 0,
    )


def with_own_folder(
    inherited: dict[str, str], confinement: Confinement | None, own_folder: str
) -> dict[str, str]:
    """Return the node's variables, with the job's own folder in them. Its `env` still overrides them."""
    own = {"TMPDIR": f"{own_folder}/{TEMP_FOLDER}"}
    if confinement is not None:
        own[CONFINEMENT_VARIABLE] = GUARD
    if confinement is not None and (sandbox := confinement.sandbox) is not None:
        own["HOME"], own[CONFINEMENT_VARIABLE] = own["TMPDIR"], "sandbox"
        own["PATH"] = _usable_path(inherited.get("PATH", os.defpath), (*sandbox.read, *sandbox.write))
    return inherited | own


def without_shared_folders(context: LaunchContext, inherited: dict[str, str]) -> LaunchContext:
    """Drop a TMPDIR or a HOME that is only the node's own again, as `inherit_env` passes them."""
    shared = [
        name
        for name in ("TMPDIR", "HOME")
        if name in context.env and context.env[name] == inherited.get(name)
    ]
    if not shared:
        return context
    return replace(context, env={name: value for name, value in context.env.items() if name not in shared})


@lru_cache(maxsize=64)
def _usable_path(search_path: str, granted: tuple[str, ...]) -> str:
    """Leave out the folders that the job cannot read, since bash takes the first file that it finds."""
    readable = (*_SYSTEM_PROGRAMS, *_runtime_folders(), *granted)
    return ":".join(each for each in search_path.split(":") if outermost(each, readable)) or os.defpath


@cache
def _runtime_folders() -> tuple[str, ...]:
    """Return where this Python, its packages and Java are. The rest of `sys.path` is the host's own code."""
    folders = [*site.getsitepackages(), os.environ.get("JAVA_HOME", "")]
    if site.ENABLE_USER_SITE:
        folders.append(site.getusersitepackages())
    for prefix in (sys.prefix, sys.exec_prefix, sys.base_prefix, sys.base_exec_prefix):
        # Not the whole prefix, which may be /usr, or a project's folder that was made a virtual environment.
        parts = ("bin", "lib", "lib64", "libexec", "include", "share", "ssl/cacert.pem", "pyvenv.cfg")
        folders += [os.path.join(prefix, part) for part in parts]
    # Functions, map/reduce tasks and masters import these, which an editable install keeps outside the
    # prefix.
    ours = "aioyarn", "aioyarn.actors", "aioyarn.protocols"
    for name in (*ours, "cloudpickle", "msgpack", "msgspec", "psutil", "tblib"):
        if (spec := find_spec(name)) and spec.origin:
            folders.append(os.path.dirname(spec.origin))
    return tuple(dict.fromkeys(each for each in folders if os.path.isabs(each) and os.path.exists(each)))


@cache
def report_limitations() -> None:
    """Log, once in a process, what this machine cannot do for tenants."""
    from aioyarn.actors.node.launcher.confinement.support import probe

    for each in probe().limitations:
        log.warning("this machine cannot fully confine tenants", cause=each.cause, effect=each.effect)


def denial_note(confinement: Confinement, printed: str) -> str:
    """Return what to tell a tenant whose process has `printed` that it was denied something, or else ""."""
    if not _DENIED.search(printed):
        return ""
    return _UNDER_THE_GUARD if confinement.sandbox is None else _IN_THE_SANDBOX


def confinement_note(launch: LaunchContainer, exit: Exited) -> str:
    """Return a sentence for the diagnostics if a tenant's process seems to have failed on its confinement."""
    if launch.confinement is None or exit.exit_code == 0 or exit.terminated:
        return ""
    # A master's command usually sends its errors to a file of its own, where we do not see them.
    if launch.confinement.sandbox is not None and launch.job is None:
        return _IN_THE_SANDBOX
    printed = (exit.stderr_tail + exit.stdout.inline).decode(errors="replace") + exit.error
    if note := denial_note(launch.confinement, printed):
        return note
    if launch.job is not None and launch.job.in_own_folder and _MISSING.search(printed):
        return _IN_OWN_FOLDER
    return ""

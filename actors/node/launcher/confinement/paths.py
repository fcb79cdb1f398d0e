"""Works out which files a tenant's process may reach.

Landlock can only allow. To hide a private path inside a folder that is allowed, the folders on the way to it
are *split*: each of their other entries gets a rule of its own. So a job can use what such a folder held
when the job started, but cannot add to it.
"""

import contextlib
import glob
import os
import re
import time
from collections.abc import Collection, Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

from aioyarn.actors.node.launcher import processes
from aioyarn.actors.node.launcher.confinement import landlock
from aioyarn.actors.node.launcher.confinement.calls import real_path
from aioyarn.actors.node.launcher.confinement.landlock import READ, READ_DIR, WRITE
from aioyarn.protocols.sandbox import OWN_FOLDERS, Confinement, TenantAccess, is_beneath, outermost

# /usr/src, /opt and most of /etc are left out: that is where services keep their code and their secrets.
# PyTorch's gloo fails unless it can list /sys/bus/pci/devices, which holds only links into /sys/devices.
SYSTEM_PATHS = """
    /bin /sbin /lib /lib32 /lib64 /usr/*-linux-* /nix/store /proc
    /usr/bin /usr/sbin /usr/lib /usr/lib32 /usr/lib64 /usr/libexec /usr/include /usr/share /usr/games
    /usr/local/bin /usr/local/sbin /usr/local/lib* /usr/local/include /usr/local/share /usr/local/cuda*
    /usr/local/go /usr/local/nvidia /var/cache/fontconfig /var/lib/texmf /var/lib/ghostscript
    /sys/devices /sys/bus/pci/devices /sys/fs/cgroup /sys/kernel/mm /etc/os-release
    /etc/alternatives /etc/ld.so.cache /etc/ld.so.conf* /etc/ld-musl-* /etc/localtime /etc/timezone
    /etc/passwd /etc/group /etc/nsswitch.conf /etc/hosts /etc/host.conf /etc/resolv.conf /etc/gai.conf
    /etc/services /etc/protocols /etc/mime.types /etc/magic /etc/locale.alias /etc/fonts /etc/gitconfig
    /etc/ssl/certs /etc/ssl/cert.pem /etc/ssl/openssl.cnf /etc/pki/ca-trust /etc/pki/tls/certs
    /etc/pki/tls/openssl.cnf /etc/crypto-policies /etc/python3* /etc/java* /etc/perl /etc/R /etc/ImageMagick*
"""
_DEVICES = "/dev/null /dev/zero /dev/full /dev/random /dev/urandom /dev/ptmx /dev/tty"
_GPU_DEVICES = "/dev/nvidia* /dev/kfd /dev/dri /dev/dxg"
_GPU_PATHS = "/sys/bus /sys/class /sys/module /opt/rocm* /etc/OpenCL /etc/vulkan"
_DEVICE_RIGHTS = READ | landlock.WRITE_FILE | landlock.TRUNCATE | landlock.IOCTL_DEV
# The folder of another cluster or node that has no state directory, which is as private as ours. It is
# named by `temporary_folders.py`. Those of release 0.1.0 and of a mini cluster have no machine and pid.
_OTHER_CLUSTER = re.compile(r"aioyarn-([0-9a-f]{8}-[0-9]+-)?[0-9a-f]{16}")
_REFRESH_SECONDS = 1


class PathGrant(NamedTuple):
    """Rights on a path that holds no link. If it `is_split`, its entries have grants of their own."""

    path: str
    rights: int
    is_split: bool = False


class FileAccess:
    """The paths that a confinement gives, with their links resolved.

    Attributes:
        hidden: The private paths.
        read: What may be read, apart from the system's folders and the job's own.
        write: What may also be written.
    """

    def __init__(self, confinement: Confinement) -> None:
        self.hidden = _real_paths(confinement.hidden, _period())
        self.read: list[str] = []
        self.write = ["/"]
        if (sandbox := confinement.sandbox) is not None:
            policy = confinement.policy or sandbox
            self.write = list(_resolve(sandbox.write, policy.write, make_missing=True))
            self.read = list(_resolve(sandbox.read, (*policy.read, *policy.write), make_missing=False))

    def may_read(self, resolved: str) -> bool:
        return self._is_within(resolved, self.read + self.write)

    def may_write(self, resolved: str) -> bool:
        return self._is_within(resolved, self.write)

    def _is_within(self, path: str, folders: Iterable[str]) -> bool:
        is_private = outermost(path, self.hidden) or any(map(_OTHER_CLUSTER.fullmatch, path.split("/")))
        return outermost(path, folders) is not None and not is_private

    def grants(self, unlisted: str = "") -> Iterator[PathGrant]:
        """Yield what to allow. The folders on the way to `unlisted` cannot be listed."""
        for paths, rights in ((self.read, READ), (self.write, WRITE)):
            for path in paths:
                for piece, is_split in _split(path, self.hidden):
                    # The right to list a folder passes on to all that is beneath it.
                    if_split = 0 if is_beneath(unlisted, piece) else READ_DIR
                    yield PathGrant(piece, if_split if is_split else rights, is_split)


def _resolve(paths: Iterable[str], policy: Collection[str], make_missing: bool) -> Iterator[str]:
    """Yield what each path leads to. The policy's outermost paths are the operator's, and are trusted.

    A tenant may have planted a link beneath one of those. Raises `PermissionError` if that leads out.
    """
    for path in paths:
        trusted = outermost(path, policy) or path
        if make_missing and not os.path.exists(trusted):
            os.makedirs(trusted, exist_ok=True)
        real_trusted = os.path.realpath(trusted)
        real = real_trusted if path == trusted else resolve_untrusted(path)
        if not is_beneath(real, real_trusted):
            raise PermissionError(f"The sandbox's path {path!r} is a link that leads out of {trusted!r}")
        if make_missing and not os.path.exists(real):
            _make_beneath(real_trusted, real)
        yield real


def resolve_untrusted(path: str) -> str:
    """Do as `os.path.realpath`, which would follow a tenant's links for as long as they go on.

    The kernel follows at most 40, and then this raises `OSError`.
    """
    if not processes.HAS_PROC:
        return os.path.realpath(path)
    missing: list[str] = []
    while True:
        try:
            descriptor = os.open(path, os.O_PATH)
        except (FileNotFoundError, NotADirectoryError, PermissionError):
            path, name = os.path.split(path)
            missing.append(name)
        else:
            try:
                return os.path.normpath(os.path.join(real_path(descriptor), *reversed(missing)))
            finally:
                os.close(descriptor)


def _make_beneath(top: str, path: str) -> None:
    """Make the folders from `top` down to `path`, without following a link that appears there meanwhile."""
    folder = os.open(top, os.O_PATH)
    try:
        for name in os.path.relpath(path, top).split("/"):
            with contextlib.suppress(FileExistsError):
                os.mkdir(name, dir_fd=folder)
            parent, folder = folder, os.open(name, os.O_PATH | os.O_NOFOLLOW | os.O_DIRECTORY, dir_fd=folder)
            os.close(parent)
    finally:
        os.close(folder)


def _split(path: str, hidden: Collection[str]) -> Iterator[tuple[str, bool]]:
    """Yield (part, False) for the largest parts of `path` that hold nothing hidden.

    Also yield (folder, True) for each folder that had to be split, because a hidden path lies beneath it.
    """
    if outermost(path, hidden) is not None:
        return
    prefix = path.rstrip("/") + "/"
    on_the_way = {each[len(prefix) :].partition("/")[0] for each in hidden if each.startswith(prefix)}
    if not on_the_way:
        yield path, False
        return
    yield path, True
    with contextlib.suppress(OSError):
        for name in os.listdir(path):
            if name in on_the_way:
                yield from _split(prefix + name, hidden)
            elif not _OTHER_CLUSTER.fullmatch(name):
                yield prefix + name, False


def _period() -> int:
    """A number that changes every `_REFRESH_SECONDS`, to key what may be cached for that long."""
    return int(time.monotonic() / _REFRESH_SECONDS)


@lru_cache(maxsize=16)
def _real_paths(paths: tuple[str, ...], _period: int) -> tuple[str, ...]:
    """Resolve paths, and leave out those of another machine, whose folder is not here."""
    real = dict.fromkeys(map(os.path.realpath, paths))
    return tuple(path for path in real if os.path.isdir(os.path.dirname(path)))


def real_folder(tenant: TenantAccess) -> str:
    parent, name = os.path.split(tenant.folder)
    [real_parent] = _real_paths((parent,), _period())
    return f"{real_parent}/{name}"


def own_paths(tenant: TenantAccess) -> tuple[list[str], list[str]]:
    """Return the real paths that a job may read, and those that it may write, although they are private."""
    write = [f"{real_folder(tenant)}/{each}" for each in OWN_FOLDERS]
    return list(map(os.path.realpath, tenant.read)), write + list(map(os.path.realpath, tenant.write))


def system_grants(runtime: Collection[str], hidden: Collection[str]) -> Iterator[PathGrant]:
    """Yield what every sandbox may use."""
    readable = dict(_matching(SYSTEM_PATHS, READ)) | dict.fromkeys(map(os.path.realpath, runtime), READ)
    wanted = {path: READ for path in readable if outermost(path, readable) == path}
    # Python imports a package only from a folder that it can list.
    wanted = dict.fromkeys(map(os.path.dirname, filter(_is_package, runtime)), READ_DIR) | wanted
    wanted.update(_matching(_DEVICES, _DEVICE_RIGHTS))
    for path, rights in wanted.items():
        for piece, is_split in _split(path, hidden):
            yield PathGrant(piece, rights & READ_DIR if is_split else rights, is_split)


def gpu_grants() -> Iterator[PathGrant]:
    return (
        PathGrant(*each) for each in (*_matching(_GPU_DEVICES, _DEVICE_RIGHTS), *_matching(_GPU_PATHS, READ))
    )


def _is_package(path: str) -> bool:
    return os.path.exists(f"{path}/__init__.py")


def _matching(patterns: str, rights: int) -> Iterator[tuple[str, int]]:
    return ((os.path.realpath(path), rights) for pattern in patterns.split() for path in glob.glob(pattern))

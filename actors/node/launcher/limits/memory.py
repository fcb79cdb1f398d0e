"""Measures the memory that a container's processes use: anonymous, shared and swapped pages, each once."""

import contextlib
import mmap
import os
import re
from collections.abc import Collection
from functools import cache
from typing import NamedTuple

from aioyarn.actors.node.launcher import processes
from aioyarn.actors.node.launcher.processes import ProcessInfo

PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")
_AMOUNT = re.compile(rb"^(\w+):\s+(\d+) kB$", re.MULTILINE)
# The first line of a mapping in smaps: its addresses, rights and offset, then its device, inode and name.
_MAPPING = re.compile(rb"^[0-9a-f]+-[0-9a-f]+ \S+ \S+ ([0-9a-f]+):([0-9a-f]+) \d+ *(.*)$", re.MULTILINE)
# Shared memory that lies in no mounted file system.
_SHARED_MEMORY = b"/dev/zero", b"/SYSV", b"/memfd:", b"[anon_shmem:"


class Resident(NamedTuple):
    """The kernel's quick counts of one process's bytes, in which pages that it shares count in full.

    `private` is its anonymous and swapped memory, as far as that is known. `most` adds its shared memory.
    `mapped` is what it has resident of files, which is in neither.
    """

    private: int
    most: int
    mapped: int = 0


NOTHING = Resident(0, 0)


def resident(pid: int) -> Resident:
    """Return a process's counts. Unlike `measure`, this takes no longer for a large process."""
    if not processes.LINUX:
        size = _resident_by_psutil(pid)
        return Resident(size, size)
    with contextlib.suppress(OSError, LookupError):
        return _resident_from_status(f"/proc/{pid}")
    if (found := _folder_and_pages(pid)) is None:
        return NOTHING
    with contextlib.suppress(OSError, LookupError):
        return _resident_from_status(found[0])
    return Resident(0, PAGE_BYTES * found[1][1])


def measure(members: Collection[ProcessInfo], expected: int, inherited: int = 0) -> int:
    """Return the bytes that these processes use together. The kernel walks their page tables for this.

    A page is counted too often if the processes that share it exit meanwhile. So a figure above the
    `expected` one is checked with a second look. The `inherited` bytes of a fork server count only as far as
    these processes have made copies of them.
    """
    if not processes.LINUX:
        return sum(_resident_by_psutil(process.pid) for process in members)
    found = {process.pid: entry for process in members if (entry := _folder_and_pages(process.pid))}
    # Between `vfork` and `exec` a child shares all of its parent's memory, which must not count twice.
    folders = [
        found[process.pid][0]
        for process in members
        if process.pid in found
        and not (
            process.parent in found and _is_vfork_child(process, found[process.pid], found[process.parent])
        )
    ]

    def add_up() -> int:
        shares = sum(map(_share_of, folders))
        return max(shares - inherited, min(shares, sum(map(_unshared, folders)))) if inherited else shares

    used = add_up()
    return used if used <= expected else min(used, add_up())


def _is_vfork_child(process: ProcessInfo, own: tuple[str, list[int]], parent: tuple[str, list[int]]) -> bool:
    return process.is_fork and own[1] == parent[1]


def is_in_memory(device: int) -> bool:
    """Return whether the files of a file system take memory, as those in tmpfs do."""
    return (os.major(device), os.minor(device)) in _tmpfs_devices()


def _folder_and_pages(pid: int) -> tuple[str, list[int]] | None:
    """Return the folder in /proc that describes a process's memory, and the page counts in its `statm`."""
    if not processes.HAS_PROC:
        return None
    with contextlib.suppress(OSError):
        if any(pages := _pages(folder := f"/proc/{pid}")):
            return folder, pages
        # Once the main thread has exited, only the other threads' folders show the memory.
        for thread in os.listdir(f"/proc/{pid}/task"):
            with contextlib.suppress(OSError):
                if any(pages := _pages(folder := f"/proc/{pid}/task/{thread}")):
                    return folder, pages
    return None


def _pages(folder: str) -> list[int]:
    return [int(word) for word in _read(f"{folder}/statm").split()]


def _share_of(folder: str) -> int:
    """Return one process's bytes, from the best source that this kernel has and lets us read."""
    for source in (_from_rollup, _from_mappings, _from_status, _from_statm):
        with contextlib.suppress(OSError, LookupError):
            return source(folder)
    return 0


def _unshared(folder: str) -> int:
    """Return the bytes that a process has written and no other maps, or 0 if the kernel does not say."""
    with contextlib.suppress(OSError, LookupError):
        return _amounts(_read(f"{folder}/smaps_rollup"))[b"Private_Dirty"]
    return 0


def _from_rollup(folder: str) -> int:
    """Read the kernel's totals (Linux 5.3 and later). A page that n processes share counts 1/n for each."""
    amounts = _amounts(_read(f"{folder}/smaps_rollup"))
    return amounts[b"Pss_Anon"] + amounts[b"Pss_Shmem"] + amounts[b"SwapPss"]


def _from_mappings(folder: str) -> int:
    """Add up the same totals as `_from_rollup` from each mapping, for older kernels."""
    used = 0
    _, *parts = _MAPPING.split(_read(f"{folder}/smaps"))
    for index in range(0, len(parts), 4):
        major, minor, name, lines = parts[index : index + 4]
        amounts = _amounts(lines)
        if name.startswith(_SHARED_MEMORY) or (int(major, 16), int(minor, 16)) in _tmpfs_devices():
            used += amounts[b"Pss"]
        else:  # Of a mapped file, only the pages that the process has changed privately are anonymous.
            used += min(amounts[b"Pss"], amounts[b"Anonymous"])
        used += amounts.get(b"SwapPss", amounts.get(b"Swap", 0))
    return used


def _from_status(folder: str) -> int:
    """Estimate the use of a process whose mappings may not be read. Shared pages count in full."""
    return _resident_from_status(folder).most


def _resident_from_status(folder: str) -> Resident:
    amounts = _amounts(_read(f"{folder}/status"))
    private = amounts[b"RssAnon"] + amounts[b"VmSwap"]
    return Resident(private, private + amounts[b"RssShmem"], amounts[b"RssFile"])


def _from_statm(folder: str) -> int:
    """Estimate like `_from_status` before Linux 4.5, where shared memory cannot be told from mapped files."""
    pages = _pages(folder)
    return PAGE_BYTES * (pages[1] - pages[2])


def _amounts(text: bytes) -> dict[bytes, int]:
    return {name: 1024 * int(kibibytes) for name, kibibytes in _AMOUNT.findall(text)}


def _read(path: str) -> bytes:
    with open(path, "rb", buffering=0) as file:
        return file.read()


@cache
def _tmpfs_devices() -> set[tuple[int, int]]:
    devices = {mount.device for mount in processes.mounts() if mount.kind == b"tmpfs"}
    # The files of `memfd_create` lie in a tmpfs that is mounted nowhere. Shared anonymous memory does too,
    # and every build of Python can make that.
    with contextlib.suppress(OSError), mmap.mmap(-1, 1):
        for major, minor, name in _MAPPING.findall(_read("/proc/self/maps")):
            if name.startswith(b"/dev/zero"):
                devices.add((int(major, 16), int(minor, 16)))
    return devices


def _resident_by_psutil(pid: int) -> int:
    import psutil

    try:
        return psutil.Process(pid).memory_info().rss
    except psutil.Error:
        return 0

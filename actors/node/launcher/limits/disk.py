"""Measures a container's folder a little at a time, so that a huge one cannot hold up the launcher."""

import contextlib
import errno
import math
import os
import stat
from collections.abc import Collection, Generator, Iterator
from functools import cached_property
from itertools import islice

from aioyarn.actors.node.launcher.limits.memory import is_in_memory
from aioyarn.protocols.sandbox import is_beneath, outermost

# Each file, folder and link counts as at least this, so that a limit on bytes bounds the inodes too.
MIN_ENTRY_BYTES = 4096
_BLOCK_BYTES = 512
# Smaller files are only added up, since a folder may hold millions of them.
_LARGE_BYTES = 2**16
_NEGLIGIBLE_MEMORY_BYTES = 2**20
# The launcher passes a job its `input` in a deleted file, which is not the job's doing.
_MAX_INPUT_BYTES = 33 * 2**20
_ENTRIES_PER_STEP = 64
_LOCATE = getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY | os.O_NOFOLLOW
_LIST_AND_ENTER = stat.S_IRUSR | stat.S_IXUSR
_DELETED = " (deleted)"

_FileId = tuple[int, int]


class _Tally:
    """Adds up files. Given an `earlier` tally, it counts only as much of each as that has found too."""

    def __init__(self, earlier: "_Tally | None" = None) -> None:
        self.total = 0
        self._earlier = earlier
        self._sizes: dict[_FileId | None, int] = {}  # None stands for all small files together.

    def add(self, status: os.stat_result, at_least: int = 0) -> None:
        size = max(at_least, status.st_blocks * _BLOCK_BYTES)
        has_other_names = status.st_nlink != 1 and not stat.S_ISDIR(status.st_mode)
        key = _identity(status) if size >= _LARGE_BYTES or has_other_names else None
        if key is None or key not in self._sizes:
            before = self._sizes.get(key, 0)
            self._sizes[key] = before + size
            most = before + size if self._earlier is None else self._earlier._sizes.get(key, 0)
            self.total += min(before + size, most) - min(before, most)


class DiskScan:
    """Measures some folders, and the deleted files that some processes still hold open.

    A job goes on working during a pass, so the pass may add up files that never existed together. A figure
    that could end the job is therefore checked by a second pass, which counts only what the first has found.
    Each pass stops once it has found more than `limit`. The figures are valid when `step` returns True.

    Attributes:
        locked: The folders that may not be read. The job's user is ours, so if the next scan finds one still
            locked, it gives itself the right.
    """

    def __init__(
        self,
        folders: tuple[str, ...],
        pids: Collection[int],
        limit: float = math.inf,
        locked_before: Collection[_FileId] = (),
    ) -> None:
        """The first of the `folders` is the container's own. With no `pids`, one pass is enough."""
        self.locked: set[_FileId] = set()
        self._folders = folders
        self._locked_before = locked_before
        self._disk, self._memory = _Tally(), _Tally()
        self._work = self._scan(list(pids), limit)

    @property
    def disk(self) -> int:
        """The bytes in the folders. A file with several links counts once, and a hole not at all."""
        return self._disk.total

    @property
    def memory(self) -> int:
        """The bytes of the files that lie in memory: in an own folder on tmpfs, or from `memfd_create`."""
        return self._memory.total

    def step(self) -> bool:
        """Look at a few more entries, and return whether the scan is complete."""
        return sum(1 for _ in islice(self._work, _ENTRIES_PER_STEP)) < _ENTRIES_PER_STEP

    def close(self) -> None:
        """Give up a scan that is not complete."""
        self._work.close()

    def _scan(self, pids: list[int], limit: float) -> Generator[None, None, None]:
        yield from self._pass_up_to(limit, pids)
        if pids and (self.disk > limit or self.memory > _NEGLIGIBLE_MEMORY_BYTES):
            self._disk, self._memory = _Tally(self._disk), _Tally(self._memory)
            yield from self._pass_up_to(limit, pids)

    def _pass_up_to(self, limit: float, pids: list[int]) -> Iterator[None]:
        for part in (*map(self._walk, self._folders), *map(self._add_deleted_files, pids)):
            # The job may rename or delete anything meanwhile. The next scan finds what this one misses.
            with contextlib.suppress(OSError), contextlib.closing(part):
                for _ in part:
                    if self.disk > limit:
                        return
                    yield
            yield

    def _walk(self, top: str) -> Generator[None, None, None]:
        """Go depth first, and climb back by "..". So a folder costs the same however deep it lies."""
        # A log folder lies elsewhere. A forked call's own folders lie in that of its fork server.
        here, is_own = os.open(top, _LOCATE), is_beneath(top, os.path.dirname(self._folders[0]))
        try:
            # For each folder from `top` down to `here`, the subfolders that are still to be visited.
            trail = [(_identity(os.fstat(here)), (yield from self._add_entries(here, is_own)))]
            while trail[-1][1] or len(trail) > 1:
                yield
                if not trail[-1][1]:
                    trail.pop()
                    here, left = os.open("..", _LOCATE, dir_fd=here), here
                    os.close(left)
                    if _identity(os.fstat(here)) != trail[-1][0]:  # The folder that we were in has moved.
                        return
                    continue
                with contextlib.suppress(OSError):
                    other = os.open(trail[-1][1].pop(), _LOCATE, dir_fd=here)
                    try:
                        if subfolders := (yield from self._add_entries(other, is_own)):
                            trail.append((_identity(os.fstat(other)), subfolders))
                            here, other = other, here
                    finally:
                        os.close(other)
        finally:
            os.close(here)

    def _add_entries(self, located: int, is_own: bool) -> Generator[None, None, list[str]]:
        """Count what lies directly in a folder, and return the names of its subfolders."""
        self._unlock(located)
        folder, subfolders = os.open(".", os.O_RDONLY, dir_fd=located), []
        try:
            with os.scandir(folder) as entries:
                for entry in entries:
                    with contextlib.suppress(OSError):
                        status = entry.stat(follow_symlinks=False)
                        self._disk.add(status, MIN_ENTRY_BYTES)
                        if is_own and is_in_memory(status.st_dev):
                            self._memory.add(status)
                        if stat.S_ISDIR(status.st_mode):
                            subfolders.append(entry.name)
                    yield
        finally:
            os.close(folder)
        return subfolders

    def _unlock(self, located: int) -> None:
        status = os.fstat(located)
        if status.st_mode & _LIST_AND_ENTER != _LIST_AND_ENTER and os.geteuid():
            if _identity(status) in self._locked_before:
                os.chmod(f"/proc/self/fd/{located}", stat.S_IMODE(status.st_mode) | _LIST_AND_ENTER)
            else:
                self.locked.add(_identity(status))

    def _add_deleted_files(self, pid: int) -> Generator[None, None, None]:
        with os.scandir(f"/proc/{pid}/fd") as links:
            for link in links:
                with contextlib.suppress(OSError):
                    # The link's text is looked at first, since `stat` may hang on a network file system.
                    if (path := self._target_of(link.path)).endswith(_DELETED):
                        self._add_deleted_file(link.path, os.path.dirname(path))
                yield

    def _target_of(self, link: str) -> str:
        try:
            return os.readlink(link)
        except OSError as error:
            if error.errno != errno.ENAMETOOLONG:
                raise
            return f"{self._real_folders[0]}/{_DELETED}"  # Otherwise depth would hide a file.

    def _add_deleted_file(self, link: str, folder: str) -> None:
        """Leave out a file that someone else has made, and has deleted while the job reads it."""
        status = os.stat(link)
        if not stat.S_ISREG(status.st_mode) or status.st_nlink:
            return
        # An own folder lies two levels below the launcher's.
        is_input = folder == os.path.dirname(os.path.dirname(self._real_folders[0]))
        if is_input and status.st_blocks * _BLOCK_BYTES <= _MAX_INPUT_BYTES:
            return
        is_own = is_input or outermost(folder, self._real_folders) is not None
        if is_own:
            self._disk.add(status, MIN_ENTRY_BYTES)
        # The mode of the link itself says how the file was opened.
        if is_in_memory(status.st_dev) and (is_own or os.lstat(link).st_mode & stat.S_IWUSR):
            self._memory.add(status)

    @cached_property
    def _real_folders(self) -> list[str]:
        return [os.path.realpath(folder) for folder in self._folders]


def _identity(status: os.stat_result) -> _FileId:
    return status.st_dev, status.st_ino

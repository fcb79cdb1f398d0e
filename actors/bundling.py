"""Makes a bundle of the files in a folder, as a client does of an input and a node of a job's outputs.

Whoever filled the folder is not trusted. So every name is opened relative to its parent's descriptor, and the
kernel follows no link. Everything here blocks.
"""

import contextlib
import errno
import os
import stat
from collections.abc import Callable, Generator, Iterator, Sequence
from fnmatch import fnmatchcase

from aioyarn.protocols.bundles import MAX_BUNDLE_ENTRIES, MAX_BUNDLE_NAME_BYTES, encode_index
from aioyarn.protocols.job_files import (
    MAX_FILE_NAME_BYTES,
    MAX_FOLDER_DEPTH,
    MAX_JOB_FILE_BYTES,
    BundleEntry,
    BundleIndex,
)
from aioyarn.protocols.launch import stays_inside
from aioyarn.protocols.messages.files import CHUNK_BYTES

OPEN_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
OPEN_FILE = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY
LINK_TO_ELSEWHERE = "it is a link to something other than a file in the same folder"
_MAX_LINK_HOPS = 8
_KINDS = {stat.S_IFIFO: "a FIFO", stat.S_IFSOCK: "a socket", stat.S_IFDIR: "a folder"}

# What is left to match of each pattern, part by part. An empty rest has matched, with all that lies below.
_Rests = frozenset[tuple[str, ...]]


class _NoOrdinaryFile(Exception):
    """A name stands for something that is not to be read. The text says what."""


class _Full(Exception):
    """The bundle has as many names as it may."""


def _expand(rests: Iterator[tuple[str, ...]]) -> _Rests:
    """Add what is left of each pattern if a `**` at its start matches no folder at all."""
    found = set()
    for rest in rests:
        found.add(rest)
        while rest[:1] == ("**",):
            found.add(rest := rest[1:])
    return frozenset(found)


def _after(rests: _Rests, part: str) -> _Rests:
    if () in rests:
        return rests
    matching = (rest for rest in rests if part == rest[0] or fnmatchcase(part, rest[0]))
    return _expand(rest if rest[0] == "**" else rest[1:] for rest in matching)


@contextlib.contextmanager
def opened(name: str, flags: int, folder: int | None = None, mode: int = 0o600) -> Iterator[int]:
    descriptor = os.open(name, flags, mode, dir_fd=folder)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def parent_of(root: int, name: str, make: bool = False) -> Iterator[int]:
    """Open the folder that `name` is in, below `root`. Raises `OSError` if a link is on the way."""
    folder = os.dup(root)
    try:
        for part in name.split("/")[:-1]:
            if make:
                with contextlib.suppress(FileExistsError):
                    os.mkdir(part, dir_fd=folder)
            above, folder = folder, os.open(part, OPEN_FOLDER, dir_fd=folder)
            os.close(above)
        yield folder
    finally:
        os.close(folder)


def describe_kind(status: os.stat_result) -> str:
    return f"it is {_KINDS.get(stat.S_IFMT(status.st_mode), 'a device')}, not an ordinary file"


class Bundler:
    """Walks one folder. A link to a file in it counts as a copy, and a folder gets an entry only if empty.

    Args:
        path: The folder's real path, by which an absolute link is known to stay inside.
        most_bytes: How much all the files may take.
        past_the_most: The problem of a file that would pass that.
        patterns: Globs of what to take. One that matches a folder takes all that is in it.
        is_skipped: Says of a name and its status whether to leave it out. It is asked again of an empty
            folder, with "/" after the name.
        is_allowed: Says whether a name may be read at all.
    """

    def __init__(
        self,
        path: str,
        most_bytes: int,
        past_the_most: str,
        patterns: Sequence[str] = ("**",),
        is_skipped: Callable[[str, os.stat_result], bool] = lambda *_: False,
        is_allowed: Callable[[str], bool] = lambda _: True,
    ) -> None:
        self.entries: list[BundleEntry] = []
        self._path = path
        self._most_bytes, self._past_the_most = most_bytes, past_the_most
        self._patterns = _expand(tuple(pattern.split("/")) for pattern in patterns)
        self._is_skipped, self._is_allowed = is_skipped, is_allowed
        self._size = self._name_bytes = 0
        self._loss = ""
        self._root = -1

    @property
    def index(self) -> BundleIndex:
        return BundleIndex(self.entries, self._loss)

    def chunks(self, root: int, offset: int = 0) -> Generator[bytes, None, None]:
        """Yield the bundle of the open folder. Some chunks are empty, so that a long search can be paused.

        `offset` is how many bytes the bundle has before these.
        """
        self._root, self._size = root, offset
        try:
            yield from self._walk(root, "", self._patterns)
        except _Full:
            self._loss = (
                f"There are more than {MAX_BUNDLE_ENTRIES} files, or {MAX_BUNDLE_NAME_BYTES} bytes of names"
            )
        yield encode_index(self.index)

    def _add(self, entry: BundleEntry) -> None:
        self._name_bytes += len(os.fsencode(entry.name))
        if len(self.entries) == MAX_BUNDLE_ENTRIES or self._name_bytes > MAX_BUNDLE_NAME_BYTES:
            raise _Full
        self.entries.append(entry)

    def _walk(self, folder: int, prefix: str, rests: _Rests) -> Iterator[bytes]:
        wanted = []
        with os.scandir(folder) as found:
            for each in found:
                left = _after(rests, each.name)
                # A link is reported where a pattern leads through it, but not for a mere `**`.
                is_on_the_way = each.is_symlink() and any(rest[:1] != ("**",) for rest in left - rests)
                if () in left or is_on_the_way or (left and each.is_dir(follow_symlinks=False)):
                    wanted.append((each.name, left))
                if len(wanted) > 2 * MAX_BUNDLE_ENTRIES:
                    raise _Full
                yield b""
        for part, left in sorted(wanted):
            try:
                yield from self._visit(folder, part, prefix + part, left)
            except _NoOrdinaryFile as refusal:
                self._add(BundleEntry(prefix + part, problem=str(refusal)))
            except OSError as error:
                problem = f"it could not be read ({error.strerror})"
                self._add(BundleEntry(prefix + part, problem=problem, is_lost=True))

    def _visit(self, folder: int, part: str, name: str, rests: _Rests) -> Iterator[bytes]:
        if len(os.fsencode(name)) > MAX_FILE_NAME_BYTES or name.count("/") >= MAX_FOLDER_DEPTH:
            raise OSError(errno.ENAMETOOLONG, "its name is too long, or lies too deep")
        self._require_allowed(name)
        status = os.lstat(part, dir_fd=folder)
        if self._is_skipped(name, status):
            return
        if stat.S_ISDIR(status.st_mode):
            with opened(part, OPEN_FOLDER, folder) as below:
                if () in rests and _is_empty(below) and not self._is_skipped(f"{name}/", status):
                    self._add(BundleEntry(name, is_folder=True))
                yield from self._walk(below, f"{name}/", rests)
        elif stat.S_ISLNK(status.st_mode):
            target = self._resolve(name)
            if () in rests:
                with parent_of(self._root, target) as parent:
                    yield from self._add_file(parent, os.path.basename(target), name)
        elif stat.S_ISREG(status.st_mode):
            yield from self._add_file(folder, part, name)
        else:
            raise _NoOrdinaryFile(describe_kind(status))

    def _require_allowed(self, name: str) -> None:
        if not self._is_allowed(name):
            raise _NoOrdinaryFile("the job's confinement does not let it read that")

    def _resolve(self, name: str) -> str:
        """Return the name of the file in the folder that a link leads to. Raises `_NoOrdinaryFile`."""
        with contextlib.suppress(OSError):
            for _ in range(_MAX_LINK_HOPS):
                with parent_of(self._root, name) as parent:
                    if stat.S_ISREG(os.lstat(os.path.basename(name), dir_fd=parent).st_mode):
                        return name
                    target = os.readlink(os.path.basename(name), dir_fd=parent)
                if target.startswith("/"):
                    name, target = "", target.removeprefix(f"{self._path}/")
                # A `..` after a name would have the name cut out, although that may be a link itself.
                if ".." in target.lstrip("./").split("/"):
                    break
                name = os.path.normpath(os.path.join(os.path.dirname(name), target))
                if not stays_inside(name) or not self._is_allowed(name):
                    break
        raise _NoOrdinaryFile(LINK_TO_ELSEWHERE)

    def _add_file(self, folder: int, part: str, name: str) -> Iterator[bytes]:
        with opened(part, OPEN_FILE, folder) as file:
            status, offset = os.fstat(file), self._size
            if not stat.S_ISREG(status.st_mode):  # It has been swapped since it was looked at.
                raise _NoOrdinaryFile(describe_kind(status))
            if (size := status.st_size) > MAX_JOB_FILE_BYTES:
                problem = f"it has {size} bytes, over the limit of {MAX_JOB_FILE_BYTES} for one file"
            elif offset + size > self._most_bytes:
                problem = self._past_the_most
            else:
                while chunk := os.read(file, min(CHUNK_BYTES, offset + size - self._size)):
                    self._size += len(chunk)
                    yield chunk
                is_whole = self._size == offset + size and version_of(os.fstat(file)) == version_of(status)
                problem = "" if is_whole else "it changed while it was being read"
        if problem:
            self._add(BundleEntry(name, problem=problem, is_lost=True))
        else:
            self._add(BundleEntry(name, size, offset, is_executable=bool(status.st_mode & stat.S_IXUSR)))


def _is_empty(folder: int) -> bool:
    with os.scandir(folder) as found:
        return next(found, None) is None


def version_of(status: os.stat_result) -> tuple[int, int]:
    """Return what changes when a file is written to."""
    return status.st_size, status.st_mtime_ns

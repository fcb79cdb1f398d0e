"""Puts a job's inputs in its folder, and bundles what the job has left there.

The node does both with its own rights, so it follows no link that a job may have planted. The work blocks,
and is written as generators that `Steps` runs.
"""

import contextlib
import errno
import os
import stat
import time
from collections.abc import Callable, Generator, Iterator, Mapping
from functools import partial

from msgspec.structs import replace

from aioyarn.actors import disk_space
from aioyarn.actors.bundling import (
    LINK_TO_ELSEWHERE,
    OPEN_FILE,
    OPEN_FOLDER,
    Bundler,
    opened,
    parent_of,
    version_of,
)
from aioyarn.actors.node.on_behalf import open_for
from aioyarn.protocols import bundles, codec
from aioyarn.protocols.functions import CALL_INPUT
from aioyarn.protocols.job_files import MAX_KEPT_BYTES, BundleEntry, BundleIndex, InputFile, plain_name
from aioyarn.protocols.jobs import JobLaunch
from aioyarn.protocols.messages.files import CHUNK_BYTES
from aioyarn.protocols.messages.launcher import VALUE_FILE
from aioyarn.protocols.sandbox import OWN_FOLDERS, WORK_FOLDER, Confinement, outermost

# These two lie in the container's own folder, beside the `OWN_FOLDERS`, where the job cannot write.
_VERSIONS_OF_INPUTS = "inputs"
_DRAFT = "outputs"
# Inputs are dated this far back, so that a write changes their time even where the clock ticks coarsely.
_BACKDATED_NS = 2 * 10**9
_KERNEL_FOLDERS = ("/proc", "/sys", "/dev")

_Versions = dict[str, tuple[int, int]]


class InputError(Exception):
    """An input could not be put in place. The text names it."""


class JobFolder:
    """The folder in which one container of a job runs: its own, or the `cwd` that the job was given.

    Attributes:
        size: After `collect`, the bytes of the bundle, or 0 if there is none.
        index: After `collect`, what the bundle holds and lacks.
    """

    def __init__(self, job: JobLaunch, confinement: Confinement | None, own_folder: str, bundle: str) -> None:
        self.size = 0
        self.index = BundleIndex()
        self._job = job
        self._confinement = None if job.in_own_folder else confinement  # It may do anything in its own.
        self._own_folder = own_folder
        self._bundle = bundle
        self._path = f"{own_folder}/{WORK_FOLDER}" if job.in_own_folder else job.cwd
        self._placed: _Versions = {}
        self._placed_bytes = 0

    @contextlib.contextmanager
    def _open(self) -> Iterator[int]:
        if self._job.in_own_folder:
            root = os.open(self._path, OPEN_FOLDER)
            self._path = os.path.realpath(self._path)
        elif self._confinement is None:
            self._path = os.path.realpath(self._path)
            root = os.open(self._path, OPEN_FOLDER)
        else:
            from aioyarn.actors.node.launcher.confinement.paths import resolve_untrusted

            self._path = resolve_untrusted(self._path)
            root = open_for(self._confinement, self._path, is_resolved=True)
        try:
            yield root
        finally:
            os.close(root)

    def _permission(self, to_write: bool) -> Callable[[str], bool]:
        """Return the test of whether the job itself could read, or write, a name in the open folder."""
        if self._confinement is None:
            return lambda _: True
        from aioyarn.actors.node.launcher.confinement.paths import FileAccess

        access = FileAccess(self._confinement)
        allows = access.may_write if to_write else access.may_read

        def is_allowed(name: str) -> bool:
            path = os.path.join(self._path, name)
            return allows(path) and outermost(path, _KERNEL_FOLDERS) is None

        return is_allowed

    # Inputs.

    def place(self, cached: Mapping[str, str], most_bytes: float) -> Generator[None, None, None]:
        """Copy each input from its `data`, or from its path in the node's cache. Raises `InputError`."""
        inputs = [each for each in self._job.inputs if each.name != CALL_INPUT]
        name = inputs[0].name
        try:
            for folder in OWN_FOLDERS:
                os.makedirs(f"{self._own_folder}/{folder}", exist_ok=True)
            os.chmod(self._own_folder, 0o700)
            with self._open() as root:
                may_write = self._permission(to_write=True)
                for each in inputs:
                    name = each.name
                    for entry, read in _contents(each, cached.get(name)):
                        name = plain_name(f"{each.name}/{entry.name}", "the name")
                        if not may_write(name):
                            raise ValueError("the job's confinement does not let it write there")
                        self._placed_bytes += entry.size
                        if self._placed_bytes > most_bytes:
                            raise ValueError(
                                f"the inputs are past the job's disk limit of {most_bytes} bytes"
                            )
                        with parent_of(root, name, make=True) as parent:
                            yield from self._place_entry(parent, replace(entry, name=name), read)
                        yield
            with open(f"{self._own_folder}/{_VERSIONS_OF_INPUTS}", "wb") as file:
                file.write(codec.encode_value(self._placed))
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", None) or error
            where = "the job's folder" if self._job.in_own_folder else self._job.cwd
            raise InputError(f"Cannot put the input {name!r} in {where}: {cause}") from None

    def _place_entry(
        self, parent: int, entry: BundleEntry, read: Callable[[int, int], bytes]
    ) -> Iterator[None]:
        part = os.path.basename(entry.name)
        if entry.is_folder:
            with contextlib.suppress(FileExistsError):
                os.mkdir(part, dir_fd=parent)
            self._placed[f"{entry.name}/"] = version_of(os.lstat(part, dir_fd=parent))
            return
        end = entry.offset + entry.size
        chunks = (read(min(CHUNK_BYTES, end - at), at) for at in range(entry.offset, end, CHUNK_BYTES))
        mode = 0o777 if entry.is_executable else 0o666
        if self._job.in_own_folder:
            with opened(part, os.O_WRONLY | os.O_CREAT | os.O_EXCL, parent, mode) as file:
                yield from self._write(file, entry, chunks)
            return
        # Other containers may share a `cwd`, so a file appears there whole, and replaces none.
        draft = f".aioyarn-{os.urandom(8).hex()}"
        try:
            with opened(draft, os.O_RDWR | os.O_CREAT | os.O_EXCL, parent, mode) as file:
                yield from self._write(file, entry, chunks)
                try:
                    os.link(draft, part, src_dir_fd=parent, dst_dir_fd=parent, follow_symlinks=False)
                except FileExistsError:
                    yield from _require_same(file, parent, part)
        finally:
            with contextlib.suppress(OSError):
                os.unlink(draft, dir_fd=parent)

    def _write(self, file: int, entry: BundleEntry, chunks: Iterator[bytes]) -> Iterator[None]:
        disk_space.require_room(self._path, entry.size)
        for chunk in chunks:
            _write_all(file, chunk)
            yield
        os.utime(file, ns=(time.time_ns() - _BACKDATED_NS,) * 2)
        self._placed[entry.name] = version_of(status := os.fstat(file))
        if status.st_size != entry.size:
            raise ValueError("its copy in the node's cache was cut short")

    # Outputs.

    @property
    def may_have_outputs(self) -> bool:
        return self._job.outputs != () and (self._job.in_own_folder or bool(self._job.outputs))

    def collect(self, most_bytes: float, value_bytes: int = 0) -> Generator[None, None, None]:
        """Make the bundle, unless the node did so before a restart. A failure is noted in `index`.

        With `value_bytes`, the bundle begins with a function's value, which its index does not list.
        """
        try:
            if not os.path.exists(self._bundle):
                yield from self._make_bundle(most_bytes, value_bytes)
            with contextlib.suppress(FileNotFoundError), opened(self._bundle, OPEN_FILE) as file:
                self.index, self.size = _index_of(file), os.fstat(file).st_size
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", None) or error
            self.index = BundleIndex(loss=f"Its files could not be kept: {cause}")

    def _make_bundle(self, most_bytes: float, value_bytes: int) -> Iterator[None]:
        is_swapped = self._job.in_own_folder and os.path.islink(self._path)
        is_gone = self._job.in_own_folder and not is_swapped and not os.path.isdir(self._path)
        if is_gone and not value_bytes:
            return
        os.makedirs(self._own_folder, 0o700, exist_ok=True)  # The launcher removes it if it is empty.
        draft = f"{self._own_folder}/{VALUE_FILE if value_bytes else _DRAFT}"
        with opened(draft, os.O_WRONLY | os.O_APPEND | (0 if value_bytes else os.O_CREAT)) as file:
            os.ftruncate(file, value_bytes)
            if is_gone or not self.may_have_outputs:
                _write_all(file, bundles.encode_index(BundleIndex()))
            elif is_swapped:
                index = BundleIndex([BundleEntry(".", problem=LINK_TO_ELSEWHERE)])
                _write_all(file, bundles.encode_index(index))
            else:
                with self._open() as root:
                    bundler = self._bundler(most_bytes, value_bytes)
                    with contextlib.closing(bundler.chunks(root, value_bytes)) as chunks:
                        for chunk in chunks:
                            _write_all(file, chunk)
                            yield
                if bundler.index == BundleIndex() and not value_bytes:
                    return
        os.makedirs(os.path.dirname(self._bundle), 0o700, exist_ok=True)
        os.rename(draft, self._bundle)

    def _bundler(self, most_bytes: float, value_bytes: int) -> Bundler:
        inputs: _Versions = {}
        if self._job.inputs and self._job.outputs is None:
            with (
                contextlib.suppress(OSError),
                open(f"{self._own_folder}/{_VERSIONS_OF_INPUTS}", "rb") as file,
            ):
                inputs = codec.decode_value(file.read(), _Versions)
        # A stream of the logs may take as much of the room, and leaves the rest to other containers.
        room = disk_space.measure(self._own_folder).spare * 2 // 3 + value_bytes
        # Links and sparse files take no room in the folder, but each is copied whole. So the limit of the
        # folder must hold for the bundle too.
        most, too_much = min(
            (MAX_KEPT_BYTES, f"a job's files may take {MAX_KEPT_BYTES} bytes together"),
            (most_bytes, f"the outputs are past the job's disk limit of {most_bytes} bytes"),
            (max(0, room), "its node's disk had no room for it"),
        )
        return Bundler(
            self._path,
            int(most),
            too_much,
            ("**",) if self._job.outputs is None else self._job.outputs,
            is_skipped=lambda name, status: inputs.get(name) == version_of(status),
            is_allowed=self._permission(to_write=False),
        )


def _contents(
    each: InputFile, cached: str | None
) -> Iterator[tuple[BundleEntry, Callable[[int, int], bytes]]]:
    """Yield an input's entries, each with a function that takes a count and an offset, and reads."""
    if cached is None:
        entry = BundleEntry("", len(each.data), is_executable=each.is_executable)
        yield entry, lambda count, offset: each.data[offset : offset + count]
        return
    with opened(cached, OPEN_FILE) as file:
        alone = BundleEntry("", os.fstat(file).st_size, is_executable=each.is_executable)
        entries = _index_of(file).entries if each.is_bundle else [alone]
        for entry in entries or [BundleEntry("", is_folder=True)]:
            yield entry, partial(os.pread, file)


def _index_of(bundle: int) -> BundleIndex:
    size = os.fstat(bundle).st_size
    start = bundles.index_start(
        os.pread(bundle, bundles.TRAILER_BYTES, max(0, size - bundles.TRAILER_BYTES)), size
    )
    return bundles.decode_index(os.pread(bundle, size - start, start), start)


def _write_all(file: int, data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        rest = rest[os.write(file, rest) :]


def _require_same(copy: int, parent: int, part: str) -> Iterator[None]:
    """Raise unless the file that has an input's name is that input, as from an earlier attempt."""
    other = FileExistsError(errno.EEXIST, "something else has that name, and is not replaced")
    status = os.lstat(part, dir_fd=parent)
    if not stat.S_ISREG(status.st_mode) or status.st_size != os.fstat(copy).st_size:
        raise other
    with opened(part, OPEN_FILE, parent) as file:
        for offset in range(0, status.st_size, CHUNK_BYTES):
            if os.pread(file, CHUNK_BYTES, offset) != os.pread(copy, CHUNK_BYTES, offset):
                raise other
            yield

"""Lists, reads and downloads the files that a job has left. They are ranges of one stream of its logs."""

import contextlib
import errno
import os
import stat
from collections.abc import AsyncIterator, Generator, Iterator, Sequence
from functools import partial
from pathlib import Path

from anyio.to_thread import run_sync

from aioyarn.actors.bundling import OPEN_FOLDER, opened, parent_of
from aioyarn.actors.rpc.connection import Link
from aioyarn.actors.runtime.steps import Steps
from aioyarn.clients.logs import read_slots
from aioyarn.protocols.bundles import FileListing, PlacedEntry, read_index
from aioyarn.protocols.errors import InvalidRequest, LogsGone
from aioyarn.protocols.functions import FunctionValue
from aioyarn.protocols.job_files import FILES_STREAM, BundleEntry, BundleIndex, FileInfo, plain_name
from aioyarn.protocols.jobs import Attempt
from aioyarn.protocols.messages.client import HoldOutput, ReadLog
from aioyarn.protocols.states import Reason


def last_run(attempts: Sequence[Attempt]) -> Sequence[Attempt]:
    """Return the last attempt of each replica of one task, by rank."""
    return attempts[-1 - attempts[-1].rank :] if attempts else ()


class RunFiles:
    """The files of one run: `attempts` has one for each replica. `owner` names the job or task in errors."""

    def __init__(self, link: Link, owner: str, attempts: Sequence[Attempt]) -> None:
        self.link = link
        self.attempts = attempts
        self._owner = owner
        self._listing: FileListing | None = None

    async def _read(self, attempt: Attempt, offset: int, most: int) -> bytes:
        request = ReadLog(attempt.node_id, attempt.container_id, FILES_STREAM, offset, most=most)
        with contextlib.suppress(LogsGone):
            async with read_slots(self.link):
                chunk = await self.link.ask(request)
            if chunk.data and chunk.size == attempt.files_size:
                return chunk.data[:most]
        raise LogsGone(
            f"The files of {self._owner} are no longer kept: they were deleted with its logs, to keep within "
            "the budget, or a disk has lost them"
        )

    async def _index_of(self, attempt: Attempt) -> BundleIndex:
        if attempt.files_size:
            try:
                return await read_index(partial(self._read, attempt), attempt.files_size)
            except ValueError as error:
                raise LogsGone(f"The files of {self._owner} cannot be read: {error}") from None
        if attempt.reason is Reason.NODE_LOST:
            return BundleIndex(loss=f"Whatever it had left was lost with {attempt.node}")
        return BundleIndex(loss="None could be kept, and its diagnostics say why" * attempt.files_lost)

    async def listing(self) -> FileListing:
        if self._listing is None:
            indexes = [await self._index_of(attempt) for attempt in self.attempts]
            make = partial(FileListing, self._owner, indexes)
            self._listing = await run_sync(make) if any(each.entries for each in indexes) else make()
        return self._listing

    async def list_afresh(self) -> list[FileInfo]:
        """Return the files that are whole, and raise `LogsGone` if they have been deleted since."""
        self._listing = None
        return [FileInfo(name, each.entry.size) for name, each in (await self.listing()).kept().items()]

    async def require_all_kept(self) -> None:
        if loss := (await self.listing()).loss:
            raise LogsGone(f"Files of {self._owner} are missing. {loss}")

    async def find(self, name: str) -> PlacedEntry:
        found = (await self.listing()).select(name)
        if "" not in found:
            raise InvalidRequest(f"{name!r} of {self._owner} is a folder")
        return found[""]

    @contextlib.contextmanager
    def held(self, rank: int) -> Iterator[None]:
        """Keep the manager from deleting a replica's files to make room."""
        call = self.link.call(HoldOutput([self.attempts[rank].container_id]))
        try:
            yield
        finally:
            call.withdraw()

    async def chunks(self, file: PlacedEntry) -> AsyncIterator[bytes]:
        offset, end = file.entry.offset, file.entry.offset + file.entry.size
        while offset < end:
            chunk = await self._read(self.attempts[file.rank], offset, end - offset)
            offset += len(chunk)
            yield chunk

    async def value(self, rank: int, value: FunctionValue) -> bytes:
        """Return what a replica's function has returned or raised. Raises `LogsGone`."""
        if value.is_inline:
            return value.inline
        return await self._read_whole(PlacedEntry(rank, BundleEntry("", value.size)))

    async def read(self, name: str) -> bytes:
        return await self._read_whole(await self.find(name))

    async def _read_whole(self, file: PlacedEntry) -> bytes:
        with self.held(file.rank):
            chunks = [chunk async for chunk in self.chunks(file)]
        return await run_sync(b"".join, chunks) if len(chunks) > 1 else b"".join(chunks)

    async def download(self, name: str | None, destination: Path, is_folder: bool = False) -> Path:
        """Write one file, one folder, or with None all the files. Return the path of what was written."""
        listing = await self.listing()
        files = listing.kept() | listing.empty_folders if name is None else listing.select(name)
        if name is not None and "" in files:
            destination = await run_sync(_target_of, destination, name, is_folder)
            folder, files = destination.parent, {destination.name: files[""]}
        else:
            folder = destination
            await run_sync(partial(os.makedirs, folder, exist_ok=True))
        with contextlib.ExitStack() as holds:
            for rank in {each.rank for each in files.values()}:
                holds.enter_context(self.held(rank))
            for below, file in files.items():
                if file.entry.is_folder:
                    await run_sync(_make_folder, folder, below)
                    continue
                async with Steps(run_sync, _writing(folder, below, file.entry.is_executable)) as writer:
                    await writer.next()
                    async for chunk in self.chunks(file):
                        await writer.next(chunk)
                    await writer.next(None)
        if name is None:
            await self.require_all_kept()
        return destination


def _target_of(destination: Path, name: str, is_folder: bool) -> Path:
    """Return where a single file goes. As with `cp`, a folder gets it, and a link is followed."""
    if is_folder or destination.is_dir():
        return destination / os.path.basename(name)
    return Path(os.path.realpath(destination)) if destination.is_symlink() else destination


def _make_folder(folder: Path, name: str) -> None:
    """The name is a job's choice, so no link below `folder` is followed."""
    inside = f"{plain_name(name, 'The name')}/."
    try:
        with opened(os.path.realpath(folder), OPEN_FOLDER) as root, parent_of(root, inside, make=True):
            pass
    except OSError as error:
        raise type(error)(error.errno, error.strerror, str(folder / name)) from None


def _writing(folder: Path, name: str, is_executable: bool) -> Generator[None, bytes | None, None]:
    """Write the chunks that are sent to a draft, and give that its name once None is sent.

    The name is a job's choice, so no link below `folder` is followed.
    """
    part, draft = os.path.basename(plain_name(name, "The name")), f".aioyarn-{os.urandom(8).hex()}.part"
    try:
        os.makedirs(folder, exist_ok=True)
        with opened(os.path.realpath(folder), OPEN_FOLDER) as root, parent_of(root, name, True) as parent:
            flags, mode = os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o777 if is_executable else 0o666
            with contextlib.suppress(FileNotFoundError):  # A rename would replace even /dev/null.
                old = os.lstat(part, dir_fd=parent).st_mode
                if not (stat.S_ISREG(old) or stat.S_ISLNK(old)):
                    raise FileExistsError(errno.EEXIST, "It is there, and is not an ordinary file")
                # A private file, such as one from `tempfile`, must not be opened to other users.
                mode &= old | stat.S_IRWXU
            try:
                with open(os.open(draft, flags, mode, dir_fd=parent), "wb") as file:
                    while (chunk := (yield)) is not None:
                        file.write(chunk)
                os.rename(draft, part, src_dir_fd=parent, dst_dir_fd=parent)
            except BaseException:
                with contextlib.suppress(OSError):
                    os.unlink(draft, dir_fd=parent)
                raise
    except OSError as error:
        raise type(error)(error.errno, error.strerror, str(folder / name)) from None

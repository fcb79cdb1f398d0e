"""Sends a job's `files` to the resource manager, before the job is submitted.

Hashing and reading run in worker threads, a chunk at a time, so a file of any size costs little memory.
"""

import asyncio
import contextlib
import hashlib
import os
import stat
import time
from collections.abc import Callable, Generator, Iterator
from functools import partial
from weakref import WeakValueDictionary

from msgspec.structs import replace

from aioyarn.actors.bundling import OPEN_FOLDER, Bundler, describe_kind, opened
from aioyarn.actors.runtime.steps import Steps
from aioyarn.actors.runtime.system import ActorSystem
from aioyarn.clients.file_sender import Content, FileSender
from aioyarn.clients.fingerprints import fingerprint, without_call
from aioyarn.protocols.errors import InvalidRequest, Rejected
from aioyarn.protocols.functions import CALL_INPUT
from aioyarn.protocols.job_files import MAX_JOB_FILE_BYTES, InputFile
from aioyarn.protocols.jobs import JobSpec
from aioyarn.protocols.messages.files import CHUNK_BYTES

# Small files travel in the job itself, up to these sizes for each and for all.
MAX_INLINE_FILE_BYTES = 2**12
MAX_INLINE_FILES_BYTES = 2**16
SENDS_OF_USER = 4  # The jobs of one user whose files a client sends at once, each on its own connection.
_REMEMBERED_DIGESTS = 1000
_SETTLED_NS = 2 * 10**9  # A file that changed more lately may change again, and keep its times.

_Chunks = Callable[[], Generator[bytes, None, None]]


class InputSender:
    """One client's. It remembers the digests of unchanged files, which many jobs may share."""

    def __init__(self, system: ActorSystem, address: str, token: str) -> None:
        self._in_thread = system.in_thread
        self._new_sender = partial(FileSender, system, address, token)
        self._turns: WeakValueDictionary[str, asyncio.Semaphore] = WeakValueDictionary()
        self._digests: dict[tuple[int, ...], bytes] = {}

    async def send_for_job(self, spec: JobSpec) -> JobSpec:
        """Return the spec to submit. With a key, the content of the inputs becomes part of the key's work."""
        inputs, work = await self.send(spec.launch.inputs, spec.user), spec.fingerprint
        if work is not None:
            # A sent file's id is made from its content, and stays the same for as long as keys do.
            files = [replace(each, is_executable=False) for each in without_call(inputs)]
            work = {**work, **fingerprint(files=files)}
        return replace(spec, launch=replace(spec.launch, inputs=inputs), fingerprint=work)

    async def send(self, inputs: tuple[InputFile, ...], user: str | None) -> tuple[InputFile, ...]:
        """Return the inputs as the resource manager takes them. A refusal names the input."""
        for each in inputs:  # So that a missing one is found before any is sent.
            if each.path:
                with _naming(each):
                    await self._in_thread(partial(os.stat, each.path))
        sent, room = [], MAX_INLINE_FILES_BYTES
        with contextlib.closing(self._new_sender()) as sender:
            for each in inputs:
                with _naming(each):
                    sent.append(await self._send(each, min(room, MAX_INLINE_FILE_BYTES), sender, user))
                room -= len(sent[-1].data)
        return tuple(sent)

    async def _send(self, each: InputFile, room: int, sender: FileSender, user: str | None) -> InputFile:
        if each.output is not None or (not each.path and len(each.data) <= room):
            return each
        chunks: _Chunks = partial(_slices, each.data)
        size, version, sent = len(each.data), None, InputFile(each.name)
        if each.path:
            status = await self._in_thread(partial(os.stat, each.path))
            if stat.S_ISDIR(status.st_mode):
                chunks, size, sent = partial(_folder_chunks, each.path), 0, replace(sent, is_bundle=True)
            elif not stat.S_ISREG(status.st_mode):
                raise ValueError(describe_kind(status))
            else:
                chunks, size, version = partial(_file_chunks, each.path), status.st_size, _version(status)
                sent = replace(sent, is_executable=bool(status.st_mode & stat.S_IXUSR))
                if size <= room and len(data := await self._in_thread(partial(_start_of, each.path))) <= room:
                    return replace(sent, data=data)
        if size > MAX_JOB_FILE_BYTES:
            raise ValueError(f"it has {size} bytes, over the limit of {MAX_JOB_FILE_BYTES} for one file")
        async with self._turns.setdefault(user or "", asyncio.Semaphore(SENDS_OF_USER)):
            if version is not None and version in self._digests:
                content = Content(self._digests[version], size, chunks)
            else:
                content = await self._measure(chunks)
            file = await sender.send_content(content, user)
        if version is not None and content.size == size:
            self._digests[version] = content.sha256
            if len(self._digests) > _REMEMBERED_DIGESTS:
                del self._digests[next(iter(self._digests))]
        return replace(sent, file=file)

    async def _measure(self, chunks: _Chunks) -> Content:
        digest, size = hashlib.sha256(), 0

        def hash_all() -> Generator[None, None, None]:
            nonlocal size
            with contextlib.closing(chunks()) as source:
                for chunk in source:
                    digest.update(chunk)
                    size += len(chunk)
                    yield

        async with Steps(self._in_thread, hash_all()) as steps:
            await steps.finish()
        return Content(digest.digest(), size, chunks)


@contextlib.contextmanager
def _naming(each: InputFile) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, Rejected) as error:
        kind = type(error) if isinstance(error, Rejected) else InvalidRequest
        cause = getattr(error, "strerror", None) or error
        if each.name == CALL_INPUT:
            raise kind(f"Cannot send the function and its arguments: {cause}") from None
        raise kind(f"files[{each.name!r}]: cannot send {each.path or 'it'}: {cause}") from None


def _version(status: os.stat_result) -> tuple[int, ...] | None:
    """Return what is the same only while the file's content is, or None if nothing is."""
    if time.time_ns() - status.st_ctime_ns < _SETTLED_NS:
        return None
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _slices(data: bytes) -> Generator[bytes, None, None]:
    return (data[offset : offset + CHUNK_BYTES] for offset in range(0, len(data), CHUNK_BYTES))


def _start_of(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read(MAX_INLINE_FILE_BYTES + 1)


def _file_chunks(path: str) -> Generator[bytes, None, None]:
    with open(path, "rb") as file:
        yield from iter(partial(file.read, CHUNK_BYTES), b"")


def _folder_chunks(path: str) -> Generator[bytes, None, None]:
    """Yield a folder's bundle. Raises `ValueError` at the first name that it cannot hold."""
    real, pending, checked = os.path.realpath(path), bytearray(), 0
    too_much = f"a folder may have {MAX_JOB_FILE_BYTES} bytes"
    bundler = Bundler(real, MAX_JOB_FILE_BYTES, too_much)
    with opened(real, OPEN_FOLDER) as root, contextlib.closing(bundler.chunks(root)) as chunks:
        for chunk in chunks:
            for entry in bundler.entries[checked:]:
                if entry.problem:
                    raise ValueError(f"{entry.name!r} is refused: {entry.problem}")
            checked = len(bundler.entries)
            pending += chunk
            while len(pending) >= CHUNK_BYTES:
                yield bytes(pending[:CHUNK_BYTES])
                del pending[:CHUNK_BYTES]
    if bundler.index.loss:
        raise ValueError(bundler.index.loss)
    if pending:
        yield bytes(pending)

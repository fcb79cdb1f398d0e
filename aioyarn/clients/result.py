"""`Result`, and how it is made from a job's outcome and its logs."""

from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from typing import Any, Self, cast

from aioyarn.actors.rpc.connection import Link
from aioyarn.actors.runtime.loops import Loop
from aioyarn.clients.functions.fetching import FetchedValues, fetch_values
from aioyarn.clients.functions.values import NoValue, unpack_frame
from aioyarn.clients.input_files import FileName, name_in_folder
from aioyarn.clients.job_files import HasFiles
from aioyarn.clients.job_tracker import loop_of
from aioyarn.clients.logs import LogReader
from aioyarn.clients.output_files import RunFiles
from aioyarn.clients.output_holds import HeldOutput
from aioyarn.protocols.bundles import containers_with_files
from aioyarn.protocols.errors import AccessDenied, InvalidState, LogsGone, YarnError
from aioyarn.protocols.ids import ApplicationId
from aioyarn.protocols.job_files import JobOutput
from aioyarn.protocols.jobs import Attempt, JobOutcome, Stream
from aioyarn.protocols.json_values import to_json_value
from aioyarn.protocols.output import describe_loss
from aioyarn.protocols.resources import MIB
from aioyarn.protocols.states import Reason
from aioyarn.protocols.usage import NO_USAGE, Usage

MAX_RESULT_BYTES = 32 * MIB
_SHOWN_BYTES = 200
# A result keeps its way to its files under these names. They are no fields, so that it stays plain data.
_SOURCE, _FILES = "_source", "_files"
# A function's result has its `FetchedValues` under the first name, and what has been unpickled under the
# second.
_VALUES, _UNPICKLED = "_values", "_unpickled"


@dataclass(frozen=True, repr=False)
class Result(HasFiles):
    """How a job, or one command of a sweep, ended, and what it printed.

    With replicas the output is joined in rank order, and the other fields are those of the first replica that
    failed, or else of rank 0.

    Attributes:
        id: The job's id.
        reason: Why it ended, such as `exited`, `timed_out` or `cancelled`.
        exit_code: As `subprocess` gives it: -N for signal N. None if the command never ran, or its node did
            not say.
        container_exit_status: YARN's status, such as 128+N for signal N. `ExitStatus` names the others.
        stdout: What the last attempt printed, up to 32 MiB. `Job.logs` gives more.
        stderr: The same for stderr.
        truncated: Whether any of the output is missing from `stdout` or `stderr`.
        diagnostics: Why it failed, with the end of its stderr.
        node: The name of the node on which it last ran, or None if it never did.
        attempts: Each try at the command, with its own `reason`, `exit_code` and `node`.
        index: The place of a sweep's command among the others, from 0. None for other jobs.
        output_lost: Whether output is missing for another cause than a limit on its size: a node or a disk
            has failed, or the log is no longer kept. The result is then not `ok`.
        usage: What all its attempts used, and what was set aside for them.
    """

    id: ApplicationId
    reason: Reason
    exit_code: int | None
    container_exit_status: int
    stdout: bytes
    stderr: bytes
    truncated: bool
    diagnostics: str
    node: str | None
    attempts: tuple[Attempt, ...]
    index: int | None = None
    output_lost: bool = False
    usage: Usage = NO_USAGE

    @property
    def ok(self) -> bool:
        """Whether the command exited by itself with 0, or the function returned, and no output was lost."""
        has_succeeded = self.exit_code == 0 and (_VALUES not in vars(self) or not self.container_exit_status)
        return self.reason is Reason.EXITED and has_succeeded and not self.output_lost

    @property
    def value(self) -> Any:
        """What the function has returned: with replicas, that of rank 0. It is unpickled on first use.

        If the function has raised an exception, this raises that. It raises `JobFailed` if the job has ended
        in another way, `InvalidState` for a command, and `AccessDenied` if a user's token submitted the
        function and this client has another token.
        """
        return self._value_of(0)

    @property
    def values(self) -> list[Any]:
        """What each replica of the function has returned, by rank. It raises as `value` does."""
        return [self._value_of(0), *map(self._value_of, range(1, len(vars(self)[_VALUES].by_rank)))]

    def _value_of(self, rank: int) -> Any:
        fetched: FetchedValues | None = vars(self).get(_VALUES)
        if fetched is not None and fetched.tenant is not None:
            raise AccessDenied(
                f"A token of user {fetched.tenant} has submitted {self.id}. Unpickling its value would run "
                "that user's code here, so only a client with such a token may"
            )
        rank = fetched.cause if fetched is not None and not self.ok else rank
        if fetched is None or self.reason is not Reason.EXITED or not fetched.by_rank[rank]:
            self.check()
            raise InvalidState(f"{self.id} has no value: it is not one call of a function")
        unpickled = vars(self).setdefault(_UNPICKLED, {})
        try:
            if rank not in unpickled:
                unpickled[rank] = unpack_frame(fetched.by_rank[rank])
        except NoValue as error:
            raise JobFailed(f"{self._title} has no value. {error}", self) from error.__cause__
        value, raised = unpickled[rank]
        if raised is not None:
            raise raised
        self.check()
        return value

    @property
    def _title(self) -> str:
        return f"Job {self.id}" if self.index is None else f"Task {self.index} of job {self.id}"

    def check(self) -> Self:
        """Return this result if it is `ok`.

        Raises:
            JobFailed: The command did not exit with 0, or its output was lost.
        """
        if not self.ok:
            how = "has lost output" if self.output_lost and self.exit_code == 0 else "failed"
            summary = f"{self._title} {how} (reason: {self.reason}, exit code: {self.exit_code})"
            raise JobFailed(f"{summary}\n{self.diagnostics}".rstrip(), self)
        return self

    def to_dict(self) -> dict[str, Any]:
        """Return every field, and `ok`, in plain JSON types.

        `stdout` and `stderr` are decoded as UTF-8, with U+FFFD for whatever is not valid.
        """
        fields: dict[str, Any] = to_json_value(self)
        return fields

    def output(self, name: FileName) -> JobOutput:
        """Name a file or a folder that was left, as a value for another job's `files`.

        The data does not pass through this client.

        Args:
            name: Its path below the job's folder.

        Raises:
            InvalidRequest: The name leaves the job's folder.
        """
        return JobOutput(self.id, name_in_folder(name, "The name"), containers_with_files(self._origin()[1]))

    def _origin(self) -> tuple[Link, Sequence[Attempt]]:
        if _SOURCE not in vars(self):
            raise InvalidState(f"This copy of a result has no connection. Use get_job({self.id!r})")
        return cast(tuple[Link, Sequence[Attempt]], vars(self)[_SOURCE])

    @property
    def _loop(self) -> Loop | None:
        return loop_of(self._origin()[0])

    async def _run_files(self) -> RunFiles:
        if _FILES not in vars(self):
            link, run = self._origin()
            vars(self)[_FILES] = RunFiles(
                link, self.id if self.index is None else f"task {self.index} of {self.id}", run
            )
        return cast(RunFiles, vars(self)[_FILES])

    def __getstate__(self) -> dict[str, object]:
        return {
            name: value for name, value in vars(self).items() if name not in (_SOURCE, _FILES, _UNPICKLED)
        }

    def __repr__(self) -> str:
        stdout, stderr = (
            f"{data[:_SHOWN_BYTES]!r}{'...' * (len(data) > _SHOWN_BYTES)}"
            for data in (self.stdout, self.stderr)
        )
        index = "" if self.index is None else f"index={self.index}, "
        return (
            f"Result(id={self.id!r}, {index}reason={self.reason.value!r}, exit_code={self.exit_code}, "
            f"stdout={stdout}, stderr={stderr})"
        )


@dataclass(frozen=True, repr=False)
class SweepResult(Result):
    """The `Result` of one command of a sweep. It has the same attributes, and its `index` is never None.

    Attributes:
        index: The command's place in the sweep's iterable, from 0.
    """

    index: int = 0


class JobFailed(YarnError):
    """A job did not succeed. `Result.check()` raises this.

    Args:
        message: Which job failed, and why.
        result: The job's `Result`, which is kept as the attribute `result`.
    """

    def __init__(self, message: str, result: Result) -> None:
        super().__init__(message, result)
        self.result = result

    def __str__(self) -> str:
        return str(self.args[0])


async def read_output(link: Link, outcome: JobOutcome, stream: Stream, rank: int) -> AsyncIterator[bytes]:
    """Yield what one replica's last attempt left in its log. Raises `LogsGone` if any of that is missing."""
    output, attempt = outcome.outputs(stream)[rank], outcome.last_attempt(rank)
    if output.is_inline:
        if output.inline:
            yield output.inline
        return
    reader = LogReader(link, attempt.node_id, attempt.container_id, stream, 0)
    async for chunk in reader.chunks(follow=False):
        yield chunk
    if reader.offset < output.size:
        raise LogsGone(
            f"The {stream} log of {attempt.container_id} has only {reader.offset} of its {output.size} bytes"
        )


async def fetch_result(
    link: Link, outcome: JobOutcome, index: int | None = None, held: HeldOutput | None = None
) -> Result:
    """Make a `Result`, reading from the logs any output that was too long to come with the outcome.

    `held` are the holds of the handle that has the outcome. Output too long for a `Result` stays held.
    """
    notes = [outcome.diagnostics]
    truncated = is_lost = is_too_long = False

    async def fetch(stream: Stream) -> bytes:
        nonlocal truncated, is_lost, is_too_long
        data, size = bytearray(), 0
        for rank, output in enumerate(outcome.outputs(stream)):
            size += output.size
            if output.truncated or output.is_lost:
                truncated, is_lost = True, is_lost or output.is_lost
                notes.append(
                    f"{describe_loss(f'The {stream} log', output, outcome.last_attempt(rank).node)}."
                )
            if output.is_inline:
                data += output.inline
            elif len(data) < MAX_RESULT_BYTES:
                try:
                    async for chunk in read_output(link, outcome, stream, rank):
                        data += chunk
                        if len(data) >= MAX_RESULT_BYTES:
                            break
                except LogsGone as error:
                    is_lost = True
                    notes.append(f"{error}.")
        del data[MAX_RESULT_BYTES:]
        truncated |= len(data) < size
        is_too_long |= size > MAX_RESULT_BYTES
        return bytes(data)

    held = held or HeldOutput(link)
    held.add(outcome)
    stdout, stderr = await fetch("stdout"), await fetch("stderr")
    values = await fetch_values(link, outcome) if outcome.values else None
    if values is not None and values.loss:
        is_lost = True
        notes.append(values.loss)
    if not is_too_long:
        held.confirm(outcome)
    kind: type[Result] = Result if index is None else SweepResult
    result = kind(
        id=outcome.id,
        reason=outcome.reason,
        exit_code=outcome.exit_code,
        container_exit_status=outcome.container_exit_status,
        stdout=stdout,
        stderr=stderr,
        truncated=truncated,
        diagnostics=notes[0] if len(notes) == 1 else "".join(f"{note.rstrip()}\n" for note in notes if note),
        node=outcome.node,
        attempts=outcome.attempts,
        index=index,
        output_lost=is_lost,
        usage=outcome.usage,
    )
    vars(result)[_SOURCE] = link, outcome.last_run
    if values is not None:
        vars(result)[_VALUES] = values
    return result

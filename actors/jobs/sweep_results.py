"""The results that a sweep holds, and how a keyed sweep finds the task that a command stands for.

Each task has a number, which is its command's index unless another task of the sweep had that first. With a
key, the client also sends a name that is made from the command, and the name finds the task wherever the
command stands in the list. A task has no name if release 0.1.0 stored or fed it. Its index alone finds it.
"""

from collections.abc import Iterable, Iterator

from aioyarn.actors.jobs.sweep_packing import NumbersByName, PackedResults
from aioyarn.actors.jobs.task_history import TaskHistory
from aioyarn.protocols import codec
from aioyarn.protocols.jobs import JobOutcome
from aioyarn.protocols.saved import Rows, RowWriter, SavedResult, SavedUnclaimed
from aioyarn.protocols.states import Reason

BYTES_PER_RESULT = 300  # The most that finding a stored result takes, beside its encoded outcome.
_NUMBERS_PER_ROW = 1024


class SweepResults:
    """The outcomes of a sweep's tasks, by number. Each is kept until a client has confirmed that it has it.

    A sweep with a key `keeps_all`, and passes them on when it is submitted again, with `ended_tasks`. It
    keeps them packed. Their `size` counts their bytes before compression.
    """

    __slots__ = (
        "_highest",
        "_numbers",
        "_outcomes",
        "_packed",
        "_unnamed",
        "cancelled",
        "ended_tasks",
        "keeps_all",
        "size",
    )

    def __init__(self, keeps_all: bool) -> None:
        self.keeps_all = keeps_all
        self.size = 0
        self.ended_tasks = TaskHistory()
        self._outcomes: dict[int, JobOutcome] = {}
        self._packed = PackedResults()  # In place of `_outcomes`, if it `keeps_all`.
        # These two have every task of a keyed sweep, whether it is unfinished or has a result.
        self._numbers = NumbersByName()
        self._unnamed: set[int] = set()
        self._highest = -1
        # In a keyed sweep, the name of each task whose result is that it was cancelled.
        self.cancelled: dict[int, bytes | None] = {}

    def __contains__(self, number: int) -> bool:
        return number in (self._packed if self.keeps_all else self._outcomes)

    def __iter__(self) -> Iterator[int]:
        return iter(self._packed if self.keeps_all else self._outcomes)

    def __getitem__(self, number: int) -> JobOutcome:
        if not self.keeps_all:
            return self._outcomes[number]
        outcome: JobOutcome = codec.decode_value(self._packed[number], JobOutcome)
        return outcome

    def add(self, number: int, outcome: JobOutcome, name: bytes | None) -> None:
        if self.keeps_all:
            if outcome.reason is Reason.CANCELLED:
                self.cancelled[number] = name
            encoded = self._packed[number] = codec.encode_value(outcome)
            self.size += len(encoded) + BYTES_PER_RESULT
        else:
            self._outcomes[number] = outcome

    def remove_cancelled(self, number: int, writer: RowWriter) -> None:
        self.size -= len(self._packed.pop(number)) + BYTES_PER_RESULT
        self.unregister(number, self.cancelled.pop(number))
        writer.delete(SavedResult, number)

    def confirm(self, numbers: Iterable[int], writer: RowWriter) -> None:
        """Note that a client has these results."""
        for number in () if self.keeps_all else numbers:
            if self._outcomes.pop(number, None) is not None:
                writer.delete(SavedResult, number)

    # Names.

    @property
    def unused_number(self) -> int:
        return self._highest + 1

    def find(self, index: int, name: bytes | None) -> int | None:
        """Return the number that a command's task must have, or None if a new task may take any."""
        if name is None:
            return index
        # A task with no name is never given one, since the command that has its index now may be another.
        number = self._numbers.get(name)
        return index if number is None and index in self._unnamed else number

    def number_of(self, name: bytes) -> int | None:
        return self._numbers.get(name)

    def register(self, number: int, name: bytes | None) -> None:
        """Make a new or a restored task findable."""
        self._highest = max(self._highest, number)
        if name is not None:
            self._numbers.put(name, number)
        elif self.keeps_all:
            self._unnamed.add(number)

    def unregister(self, number: int, name: bytes | None) -> None:
        """Forget a task that ends with no result."""
        if name is not None:
            self._numbers.discard(name)
        self._unnamed.discard(number)


class UnclaimedResults:
    """The numbers of the results from a keyed sweep's earlier runs that no client of this run has asked for.

    They do not count for this run. Otherwise a command that failed, and was then corrected or left out, would
    fail the sweep for ever. The set is kept and saved as bits.
    """

    __slots__ = ("_bits", "_changed")

    def __init__(self, numbers: Iterable[int]) -> None:
        self._bits: dict[int, int] = {}
        for number in numbers:
            row, place = divmod(number, _NUMBERS_PER_ROW)
            self._bits[row] = self._bits.get(row, 0) | 1 << place
        self._changed = list(self._bits)

    def __bool__(self) -> bool:
        return bool(self._bits)

    def __contains__(self, number: int) -> bool:
        row, place = divmod(number, _NUMBERS_PER_ROW)
        return bool(self._bits.get(row, 0) >> place & 1)

    def remove(self, number: int) -> None:
        row, place = divmod(number, _NUMBERS_PER_ROW)
        self._changed.append(row)
        if bits := self._bits.pop(row) & ~(1 << place):
            self._bits[row] = bits

    def save(self, writer: RowWriter) -> None:
        for row in dict.fromkeys(self._changed):
            if row in self._bits:
                writer.put(SavedUnclaimed(self._bits[row].to_bytes(_NUMBERS_PER_ROW // 8)), row)
            else:
                writer.delete(SavedUnclaimed, row)
        self._changed = []

    def restore(self, rows: Rows) -> None:
        self._bits = {int(row): int.from_bytes(each.bits) for row, each in rows.all(SavedUnclaimed).items()}

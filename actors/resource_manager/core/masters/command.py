"""A job of one command. Very many of these may wait, so one that waits is kept as small as possible."""

from aioyarn.actors.jobs.command import CommandMaster
from aioyarn.actors.jobs.master import Master
from aioyarn.actors.resource_manager.core.masters.built_in import BuiltInMaster
from aioyarn.actors.resource_manager.core.model.app_state_machine import RMAppState
from aioyarn.actors.resource_manager.core.model.rm_app import RMApp
from aioyarn.actors.resource_manager.core.model.rm_node import Nodes
from aioyarn.actors.resource_manager.core.outbox import Outbox
from aioyarn.protocols import codec
from aioyarn.protocols.jobs import JobSpec
from aioyarn.protocols.saved import Rows, SavedSubmission

# With fewer applications than this, a spec is not worth encoding: its job will probably start soon.
ENCODED_FROM_APPLICATIONS = 256
_ROWS_AT_ADMISSION = 2  # A `SavedSubmission` and a `SavedAppState`.


class BuiltInCommand(BuiltInMaster):
    """It makes its `CommandMaster` only when that has an event to handle, which is usually the first grant.

    Until then the job is *dormant*, and holds only its spec. Encoded, that takes a sixth of the memory.
    """

    __slots__ = ("_dormant_spec",)

    def __init__(self, outbox: Outbox, nodes: Nodes, application: RMApp, spec: JobSpec) -> None:
        super().__init__(outbox, nodes, application, spec)
        self._dormant_spec: JobSpec | bytes | None = spec

    def _current_job(self) -> Master | None:
        if self._dormant_spec is not None:
            self._job = CommandMaster(self._app.id, self._spec())
            self._history, self._dormant_spec = self._job.history, None
            self._history.writer = self._app.rows
        return super()._current_job()

    def _spec(self) -> JobSpec:
        held = self._dormant_spec
        if isinstance(held, bytes):
            spec: JobSpec = codec.decode_value(held, JobSpec)
            return spec
        return super()._spec() if held is None else held

    def _encode_spec(self) -> None:
        """Encode a dormant job's spec, unless it has input, which would only be copied."""
        spec, is_crowded = self._dormant_spec, len(self._app.registry.live) >= ENCODED_FROM_APPLICATIONS
        if is_crowded and isinstance(spec, JobSpec) and spec.launch.input is None:
            self._dormant_spec = codec.encode_value(spec)

    def amend(self, spec: JobSpec) -> None:
        if self._dormant_spec is None:
            super().amend(spec)
        else:
            self._dormant_spec = spec
            if spec.resource != self._resource:
                self._resource = spec.resource

    def start_attempt(self) -> None:
        super().start_attempt()
        self._encode_spec()

    def _begin(self) -> None:
        if self._dormant_spec is None:  # A new `CommandMaster` has nothing to begin: it waits for its grant.
            super()._begin()

    def retire(self) -> None:
        self._dormant_spec = None  # A job that its queue has refused retires without having woken.
        super().retire()

    def stays_dormant(self, rows: Rows) -> bool:
        """Return whether nothing has happened to a restored job since its admission."""
        return rows.count() == _ROWS_AT_ADMISSION and self._app.machine.state is RMAppState.ACCEPTED

    def resume(self, submission: SavedSubmission, rows: Rows) -> None:
        """A job that stays dormant goes on as if it had just been admitted, with its first ask made."""
        if self.stays_dormant(rows):
            self._wait_for_submitters(submission)
            self._begin_if_free()
            self._encode_spec()
        else:
            super().resume(submission, rows)

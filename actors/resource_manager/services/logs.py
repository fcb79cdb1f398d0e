"""Builds the services that keep and serve logs, and starts them in order."""

from collections.abc import Callable, Iterator, Mapping
from itertools import chain, islice
from typing import Any

from aioyarn.actors.resource_manager.connections import ConnectionTable
from aioyarn.actors.resource_manager.core.events import Event
from aioyarn.actors.resource_manager.core.manager import ManagerCore
from aioyarn.actors.resource_manager.persistence.blobs import BlobStore, OwnDisk
from aioyarn.actors.resource_manager.persistence.journal import Journal
from aioyarn.actors.resource_manager.services.log_aggregator import LogAggregator
from aioyarn.actors.resource_manager.services.log_archive import LogArchive
from aioyarn.actors.resource_manager.services.log_finder import LogFinder
from aioyarn.actors.resource_manager.services.log_relay import LogRelay
from aioyarn.actors.resource_manager.services.output_holds import OutputHolds
from aioyarn.actors.resource_manager.services.output_reader import OutputReader
from aioyarn.actors.rpc.connection import Call
from aioyarn.actors.runtime.actor import Actor
from aioyarn.protocols.messages import client
from aioyarn.protocols.saved import SavedLog

_LOGS_PER_STEP = 500


class LogServices:
    """`blobs` is `disk`, unless the store is in PostgreSQL. `requests` says which service takes which."""

    def __init__(
        self,
        actor: Actor,
        core: ManagerCore,
        connections: ConnectionTable,
        journal: Journal,
        disk: OwnDisk,
        blobs: BlobStore,
        report: Callable[[Event], None],
    ) -> None:
        archive = self._archive = LogArchive(actor, core.applications.cluster, blobs, journal, report)
        holds = self._holds = OutputHolds(actor, core.applications, archive)
        self.finder = LogFinder(actor, core, archive, disk, blobs)
        self.aggregator = LogAggregator(
            actor, core, connections, archive, holds, self.finder, disk, blobs, report
        )
        self.relay = LogRelay(actor, core, connections, archive, self.finder, blobs)
        self.outputs = OutputReader(actor.system, core.applications, archive, blobs)
        self.requests: dict[type, Callable[[Any, Call], None]] = {
            client.ReadLog: self.relay.relay,
            client.AwaitOutput: self.relay.relay,
            client.ListLogs: self.relay.relay,
            client.HoldOutput: holds.hold,
            client.ConfirmOutput: holds.confirm,
        }

    def look_at_disk(self) -> None:
        """Bring what the core knows of the disk up to date. It is otherwise up to a second old."""
        self._archive.look_at_disk()

    def restore_in_steps(self, saved: Mapping[str, SavedLog]) -> Iterator[None]:
        """Take over the previous manager's logs, and yield after every few."""
        pieces = chain(self._archive.restore_each(saved), self._holds.restore_each())
        return islice(pieces, _LOGS_PER_STEP, None, _LOGS_PER_STEP)

    def start(self) -> None:
        """Go on from the restored logs. The core must have recovered, and have had no message."""
        self._archive.start()
        self.finder.start()

"""Drives a `ManagerCore` with no event loop. The test plays the scheduler, the nodes and the store."""

from itertools import count

from aioyarn.actors.resource_manager.core import events, outbox
from aioyarn.actors.resource_manager.core.cluster_info import ClusterInfo
from aioyarn.actors.resource_manager.core.manager import ManagerCore
from aioyarn.protocols.ids import NodeId
from aioyarn.protocols.jobs import JobLaunch, JobSpec
from aioyarn.protocols.launch import LaunchContext
from aioyarn.protocols.limits import DEFAULT_POLICY
from aioyarn.protocols.messages import client, node, scheduler
from aioyarn.protocols.records import ContainerEnded
from aioyarn.protocols.resources import Resource
from aioyarn.protocols.saved import Rows, SavedCluster, row_data
from aioyarn.protocols.settings import ManagerSettings, NodeSettings
from aioyarn.protocols.states import ContainerState
from aioyarn.protocols.tokens import ClientClaims, Signer

NODE = NodeId("node:1")
SIZE = Resource(1, 1)
CLIENT_LINK, NODE_LINK = 1, 2


class Entries(list):
    """The entries of one outbox."""

    def of(self, kind):
        return [entry for entry in self if type(entry) is kind]

    def one(self, kind):
        [entry] = self.of(kind)
        return entry

    @property
    def node_commands(self):
        return [entry.command for entry in self.of(outbox.ToNode)]


class Driver:
    """Keeps what the actor would: the time, the timers, the stored rows, and what waits for the store."""

    def __init__(self, previous=None, is_durable=True, policy=DEFAULT_POLICY, **settings):
        epoch = previous.epoch + 1 if previous else 0
        cluster = SavedCluster(b"key", 1, epoch)
        info = ClusterInfo(ManagerSettings(**settings), Signer(cluster.key), 1, epoch, "host", is_durable)
        self.core, self.epoch, self.now = ManagerCore(info), epoch, 1000.0
        self.rows = dict(previous.rows) if previous else {}
        self.timers, self.unsaved, self.changes = {}, [], []
        self._numbers = count(1)
        stored = {}
        for (owner, name), data in self.rows.items():
            stored.setdefault(owner, Rows()).add(name, data)
        self.placement = scheduler.QueuePlacement("default", 0, Resource(), policy)
        self.at_start = self.handle(events.Started(cluster, stored))
        while self.core.is_recovering:
            self.at_start += self.handle(events.RecoveryStepDue())
        self.finish_saving()  # With nothing to write, the store answers sooner than the scheduler.
        for readmit in self.at_start.of(scheduler.Readmit):
            self.handle(scheduler.Readmitted(readmit.application, self.placement))

    def handle(self, event, seconds_unconfirmed=0):
        result = self.core.handle(event, self.now, seconds_unconfirmed)
        for row in result.rows:
            if row.name is None:
                self.rows = {key: data for key, data in self.rows.items() if key[0] != row.owner}
            elif row.record is None:
                self.rows.pop((row.owner, row.name), None)
            else:
                self.rows[row.owner, row.name] = row_data(row.name, row.record)
        entries = Entries(result.entries)
        for entry in entries:
            match entry:
                case outbox.SetTimer():
                    self.timers[entry.event] = self.now + entry.seconds
                case outbox.CancelTimer():
                    self.timers.pop(entry.event, None)
                case outbox.AfterSave():
                    self.unsaved.append(entry.event)
                case outbox.StateChanged():
                    self.changes.append(entry)
        for entry in entries.of(outbox.Soon):
            entries += self.handle(entry.event)
        return entries

    def finish_saving(self):
        waiting, self.unsaved = self.unsaved, []
        return Entries(entry for event in waiting for entry in self.handle(event))

    def advance(self, seconds):
        end, entries = self.now + seconds, Entries()
        while self.timers and min(self.timers.values()) <= end:
            event = min(self.timers, key=self.timers.get)
            self.now = self.timers.pop(event)
            entries += self.handle(event)
        self.now = end
        return entries

    def states_of(self, name):
        return [change.after for change in self.changes if change.id == name]

    def caller(self, connection=CLIENT_LINK, user=None):
        return events.Caller(connection, next(self._numbers), ClientClaims(user), user)

    def send(self, message, connection=CLIENT_LINK, user=None):
        return self.handle(events.Received(message, self.caller(connection, user)))

    # The usual conversations.

    def join_node(self, connection=NODE_LINK, **fields):
        """Register the node, and return the entries from its acceptance."""
        settings, serial = NodeSettings(vcores=4, memory=4), (1, next(self._numbers))
        request = node.RegisterNode(NODE, "node:1", settings, False, identity="it", serial=serial, **fields)
        entries = self.send(request, connection) + self.finish_saving()
        assert Entries(entries).one(scheduler.AddNode).node == NODE
        return self.handle(scheduler.NodeAdded(NODE, settings.capability))

    def disconnect_node(self, connection=NODE_LINK):
        self.handle(events.ConnectionClosed(connection)).one(scheduler.RemoveNode)
        return self.handle(scheduler.NodeRemoved(NODE))

    def submit(self, caller=None, ticket=None, **options):
        """Submit a job and admit it. Return the scheduler's `Admit`, and the entries from the admission."""
        spec = JobSpec(LaunchContext(command=["job"]), JobLaunch(cwd="/"), SIZE, "job", **options)
        request = client.SubmitJob(spec, receipt=True, ticket=ticket)
        admit = self.handle(events.Received(request, caller or self.caller())).one(scheduler.Admit)
        return admit, self.handle(scheduler.Admitted(admit.application, self.placement, None, (SIZE,)))

    def grant(self, admit):
        """Grant the job's container, and return its id."""
        grant = scheduler.Granted(admit.application, admit.needs[0], next(self._numbers), NODE, SIZE, "")
        return self.handle(grant).one(outbox.ContainerOpened).container

    def run(self, **options):
        """Take a job as far as RUNNING, and return its id and its container's."""
        admit, _ = self.submit(**options)
        container = self.grant(admit)
        self.finish_saving()
        self.send(node.ContainerUpdates([node.StateEntered(container, ContainerState.RUNNING)]), NODE_LINK)
        return admit.application, container

    def end(self, container, code=0, connection=NODE_LINK):
        return self.send(node.ContainerUpdates([], [ContainerEnded(container, code, "", code)]), connection)

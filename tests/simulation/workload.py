"""The clients of one seed, and the audit of the manager and its store once their work has ended."""

import asyncio
import contextlib

import aioyarn as ay
from aioyarn.protocols import saved
from aioyarn.protocols.errors import NotFound, StoreUnavailable
from aioyarn.protocols.messages.client import RECONNECT_SECONDS, Audit
from tests.simulation import activities, masters
from tests.simulation.loop import CURRENT
from tests.simulation.machines import MANAGER_ADDRESS, Machine
from tests.simulation.usage import check_usage

_WEIGHTS = {
    activities.RunJob: 4,
    activities.SubmitJob: 7,
    activities.Sweep: 4,
    activities.MapReduce: 1.5,
    activities.Service: 1.5,
    masters.UnmanagedMaster: 1,
    masters.ManagedMaster: 1.5,
}
_EXIT_SECONDS = 60
_HEALTH_SECONDS = 15  # Time for a node to look at its disk, and to replace a link that has fallen silent.
_ROWS_OF_UNFINISHED_WORK = (
    saved.SavedContainer,
    saved.SavedRun,
    saved.SavedCompletion,
    saved.SavedNamedTask,
    saved.SavedQueuedTask,
)


class ClientMachine(Machine):
    role = "client"

    async def main(self):
        workload = self.world.workload
        with contextlib.suppress(ay.Unreachable):  # The manager is away.
            async with workload.connect() as self.service:
                await workload.run_activities(self, self.service)
        self.is_retired = all(each.is_done for each in workload.activities[self])


class Workload:
    """Draws a seed's activities, and shares them among the client machines and the manager's own process."""

    def __init__(self, world):
        self._world = world
        random = world.random_for("workload")
        self.clients = [
            ClientMachine(world, f"client-{number + 1}") for number in range(random.randint(1, 2))
        ]
        self.activities = {machine: [] for machine in (*self.clients, world.manager)}
        kinds = random.choices(list(_WEIGHTS), list(_WEIGHTS.values()), k=random.randint(3, 8))
        if (choice := world.random_for("long sweep")).random() < 0.2:  # It must often be the only one to ask.
            kinds[choice.randint(0, 2) :] = [activities.LongSweep]
        kinds += [activities.ChangeQueues] * (random.random() < 0.25)
        self.all = [
            kind(world, f"{kind.__name__.lower()}-{number}", world.random_for(f"activity {number}"))
            for number, kind in enumerate(kinds)
        ]
        for each in [each for each in self.all if each.has_key]:
            if random.random() < (0.7 if each.work.is_keyed_sweep else 0.3):
                self.all.append(each.duplicate())
            if random.random() < 0.25:
                self.all.append(activities.ReuseKey(world, each, world.random_for(f"not {each.work.name}")))
        submitted = []
        for activity in sorted(self.all, key=lambda each: each.start_at):
            is_embedded = random.random() < 0.15 and not isinstance(activity, masters.UnmanagedMaster)
            self.activities[world.manager if is_embedded else random.choice(self.clients)].append(activity)
            if type(activity) is activities.SubmitJob:
                activity.after = random.choice(submitted) if submitted and random.random() < 0.6 else None
                submitted.append(activity)

    def connect(self):
        return ay.connect(MANAGER_ADDRESS, token=self._world.manager.token.result())

    async def run_activities(self, machine, cluster):
        CURRENT.get().on_end[self] = lambda: self.may_seem_dead(machine)
        left = [each for each in self.activities[machine] if not each.is_done]
        tasks = [asyncio.ensure_future(self._run_activity(each, cluster)) for each in left]
        for activity, task in zip(left, tasks, strict=True):
            if isinstance(activity, masters.UnmanagedMaster):
                self._world.keep(asyncio.ensure_future(self._exit_after_stop(cluster, task)))
        if tasks:
            await asyncio.wait(tasks)

    async def _exit_after_stop(self, cluster, master):
        """End a stopped client's process, whose master has a link of its own and may wait for a container.

        That container may be held by the client's own service, which only its next process will stop.
        """
        await asyncio.wait([cluster._root])
        await asyncio.wait([master], timeout=_EXIT_SECONDS)
        if not master.done():
            CURRENT.get().kill()

    def may_seem_dead(self, machine):
        """Note that the manager may take this client for dead, and so may cancel its attached jobs."""
        for activity in self.activities.get(machine, ()):
            activity.work.may_be_cancelled |= activity.is_attached and activity.has_begun

    async def _run_activity(self, activity, cluster):
        world, work = self._world, activity.work
        if activity.start_at > world.now:
            await asyncio.wait([cluster._root], timeout=activity.start_at - world.now)
        try:
            cluster._link()
            if activity.has_begun:
                work.has_lost_its_reader, activity.is_accepted = True, False
                await activity.resume(cluster)
            else:
                activity.has_begun = True
                world.note(f"begins {work.name} {work.options}")
                await activity.act(cluster)
        except ay.ClusterClosed as error:
            is_fair = world.allowances.may_be_closed() or activity.is_connecting
            world.check(is_fair, f"{work.name} has lost its cluster: {error}")
            work.may_be_cancelled |= activity.is_attached
            return
        except ay.KeyConflict as error:
            world.oracle.key_refused(work, error)
        except Exception as error:
            if self._is_fair_refusal(error) and not activity.is_accepted:
                world.oracle.refused(work, error)
            else:
                world.fail(f"{work.name} has raised {error!r}", error)
        activity.is_done = True

    def _is_fair_refusal(self, error):
        if isinstance(error, StoreUnavailable):
            return self._world.allowances.may_be_unavailable()
        return isinstance(error, ay.Rejected) and self._world.may_lack_a_queue and "urgent" in str(error)

    # Afterwards.

    async def await_all_jobs(self, cluster):
        """Wait for every job to end, including those whose clients have gone."""
        for application in await cluster.client.get_applications():
            with contextlib.suppress(*[NotFound] * self._world.setup.has_short_history):
                await cluster.client.wait_for_application(application.id)

    async def audit(self, cluster, has_restarted=False):
        """Check the scheduler's accounts, the queues, and that each acknowledged job still has its result."""
        world = self._world
        await cluster._ask(Audit())
        await world.observer.list_jobs(cluster)
        await world.observer.list_applications(cluster)
        await check_usage(world, cluster)
        for activity in self.all:
            work = activity.work
            if isinstance(activity, activities.ChangeQueues):
                names = sorted(queue.name for queue in await cluster.queues() if queue.name != "root")
                world.check(names in activity.possible, f"The queues are {names}, not {activity.possible}")
            if work.id is None:
                continue
            is_job = not isinstance(activity, masters.UnmanagedMaster | masters.ManagedMaster)
            try:
                await cluster.client.get_application_report(work.id)
                if is_job:
                    job, work.has_lost_its_reader = await cluster.get_job(work.id), True
                    world.oracle.result_received(work, await job.wait())
                    if work.has_one_task and world.setup.has_store == has_restarted:
                        await world.oracle.output_checks.read_logs(job, "stdout", follow=False)
            except NotFound:
                is_excused = world.setup.has_short_history and not is_job  # Only jobs outlast the history.
                world.check(is_excused, f"{work.name} was acknowledged as {work.id}, and is lost")

    async def check_health(self, cluster):
        """Now that every disk has room, no node may stay unhealthy."""
        deadline = self._world.now + _HEALTH_SECONDS
        while sick := [each for each in await cluster.nodes() if each.state == "UNHEALTHY"]:
            self._world.check(self._world.now < deadline, f"A node has not come back: {sick}")
            await asyncio.sleep(1)

    def _check_gathered(self, logs):
        """Each copied log that the store lists is on the manager's disk, whole, and no other copy is."""
        copied = [log for log in logs.values() if log.prefix and not log.is_own]
        listed = {log.blob_of(file): file.size for log in copied for file in log.files if file.size}
        on_disk = {
            path[path.index("gathered/") :]: len(data)
            for path, data in self._world.manager.folder.files.contents.items()
            if "/gathered/" in path
        }
        self._world.check(
            listed == on_disk, f"Rows and gathered logs differ: {listed.items() ^ on_disk.items()}"
        )

    async def check_store(self):
        """Wait until the manager has given up on dead clients. The store must then hold no stray rows."""
        world = self._world
        await asyncio.sleep(2 * RECONNECT_SECONDS)
        owners = world.disk.read()
        owners.pop(saved.USAGE, None)
        nodes = [name for name in owners.pop(saved.CLUSTER).all(saved.SavedNode) if "far" in name]
        world.check(not nodes, f"The store still has {nodes}")
        self._check_gathered(owners.pop(saved.LOGS).all(saved.SavedLog) if saved.LOGS in owners else {})
        # Beside the history there are the keyed sweeps, and fewer than as many jobs that wait to be packed.
        most = 2 * world.setup.history - 1 + sum(work.is_keyed_sweep for work in world.oracle.works.values())
        world.check(len(owners) <= most, f"The store has more than the history: {list(owners)}")
        for owner, rows in owners.items():
            is_whole = rows.get(saved.SavedSubmission) and rows.get(saved.SavedAppState)
            strays = [f"{kind.__name__} {key}" for kind in _ROWS_OF_UNFINISHED_WORK for key in rows.all(kind)]
            world.check(is_whole, f"The store has rows of application {owner}, and not its submission")
            world.check(not strays, f"The store has stray rows of application {owner}: {strays}")

"""What the simulated users do: jobs, sweeps, services, map/reduce jobs and changes to the queues."""

import asyncio
import contextlib
import copy
from functools import partial

import anyio
from msgspec.structs import replace

import aioyarn as ay
from aioyarn.actors.rpc.retry import retry
from aioyarn.clients.options import job_spec
from aioyarn.protocols.errors import Interrupted, NotFound
from aioyarn.protocols.jobs import MapReduceSpec
from tests.simulation.oracle import Work


class Activity:
    """One thing that a user does, with options drawn from the seed.

    A client calls `act`. If that client dies or its cluster stops first, the machine's next client calls
    `resume`. An activity `is_attached` if the manager cancels its job when the client is gone.
    """

    is_attached = False
    is_connecting = False  # It is making a new client, which fails at once if the manager is away.

    def __init__(self, world, name, random):
        self.world, self.oracle, self.random = world, world.oracle, random
        self.work = self.oracle.works[name] = Work(name, random, self._options(name, random))
        self.start_at = random.random() * world.setup.fault_seconds * 0.7
        self.cancel_after = random.random() * 4 if random.random() < 0.15 else None
        self.has_begun = self.is_accepted = self.is_done = False

    def _options(self, name, random):
        chances = {
            "retries": (0.4, random.randint(1, 2)),
            "rerun": (0.25, False),
            "timeout": (0.2, random.uniform(0.5, 5)),
            "replicas": (0.15, 2),
            "vcores": (0.1, 2),
            "key": (0.4, name),
            "queue": (0.3, "urgent"),
            "retry_delay": (0.2, 3),
            "kill_grace": (0.15, 6),
        }
        options = {option: value for option, (odds, value) in chances.items() if random.random() < odds}
        if "replicas" in options:
            options.pop("vcores", None)
        return options

    @property
    def options(self):
        return {"env": {"WORK": self.work.name}, "cwd": "/", **self.work.options}

    @property
    def has_key(self):
        return "key" in self.work.options

    def accepted(self, job_id):
        self.is_accepted = True
        self.oracle.acknowledged(self.work, job_id)

    async def cancel_if_planned(self, cancel):
        if self.cancel_after is not None:
            await asyncio.sleep(self.cancel_after)
            self.work.may_be_cancelled = True
            self.world.note(f"cancels {self.work.name}")
            await cancel()

    async def resume(self, cluster):
        if self.has_key:
            await self.act(cluster)

    def duplicate(self):
        """Return the same activity under the same key, which another client may run at the same time."""
        other = copy.copy(self)
        other.start_at += self.random.random() * 3
        return other


class RunJob(Activity):
    def __init__(self, world, name, random):
        super().__init__(world, name, random)
        self.is_attached, self.work.has_one_task = not self.has_key, True

    async def act(self, cluster):
        self.work.may_be_cancelled |= self.cancel_after is not None
        with anyio.move_on_after(self.cancel_after):
            self.oracle.result_received(self.work, await cluster.run(["job"], **self.options))


class ReuseKey(RunJob):
    """Runs other work under the key of `rival`. Whichever comes second must get a `KeyConflict`."""

    def __init__(self, world, rival, random):
        self._key = rival.work.options["key"]
        super().__init__(world, f"not-{rival.work.name}", random)
        self.work.rival, rival.work.rival = rival.work, self.work

    def _options(self, name, random):
        return super()._options(name, random) | {"key": self._key}


class SubmitJob(Activity):
    after = handle = None

    def __init__(self, world, name, random):
        super().__init__(world, name, random)
        self.work.has_one_task = True

    async def submit(self, cluster):
        options = self.options
        if dependency := self._dependency(cluster):
            options["after"], self.work.after = [dependency], self.after.work
        return await cluster.submit(["job"], **options)

    def _dependency(self, cluster):
        """Return the handle or id of the job to come after, or None.

        A handle is good for its own client for ever. An id is good for any client, past the history too.
        """
        first = self.after
        if first is None or first.work.id is None or self.has_key:
            return None
        if first.handle is not None and first.handle._link is cluster._link():
            return first.handle
        return first.work.id

    async def act(self, cluster):
        job = self.handle = await self.submit(cluster)
        self.accepted(job.id)
        if self.random.random() < 0.2:
            with contextlib.suppress(ay.Rejected, ay.InvalidState):
                await job.move(self.random.choice(["default", "urgent"]), priority=1)
        await self.cancel_if_planned(job.cancel)
        if self.random.random() < 0.4:
            await self._read_logs(job, follow=True)
        await self._finish(job)

    async def _finish(self, job):
        self.check_result(await job.wait())
        if self.random.random() < 0.5:
            await self._read_logs(job, follow=False)

    async def _read_logs(self, job, follow):
        if self.work.has_one_task:
            stream = self.random.choice(["stdout", "stdout", "stderr"])
            await self.oracle.output_checks.read_logs(job, stream, follow)

    def check_result(self, result):
        self.oracle.result_received(self.work, result)

    async def resume(self, cluster):
        if self.work.id is None or self.has_key:
            await super().resume(cluster)
        else:
            find = partial(cluster.get_job, self.work.id)
            job = await retry(find, when=lambda error: isinstance(error, ay.StoreUnavailable))
            await self._finish(job)


class MapReduce(SubmitJob):
    def __init__(self, world, name, random):
        super().__init__(world, name, random)
        self.work.has_one_task, self.work.is_speculative = False, random.random() < 0.6
        self.work.seconds = min(self.work.seconds, 3)
        self.work.script = self._script
        self._maps, self._reduces = random.randint(1, 4), random.randint(0, 2)

    def _options(self, name, random):
        return {"retries": 2}

    def _script(self, run, random):
        seconds, exit_code = Work.script(self.work, run, random)
        return seconds + 5 * (random.random() < 0.2), exit_code

    async def submit(self, cluster):
        """Submit the job as `cluster.mapreduce` does, but without looking at any file."""
        splits, output = [("/input", 0, 1)] * self._maps, f"/{self.work.name}"
        work = MapReduceSpec(splits, output, ["cat"], self._reduces, 1, speculative=self.work.is_speculative)
        return await cluster._submit(ay.Job, replace(job_spec(["cat"], **self.options), work=work))

    def check_result(self, result):
        super().check_result(result)
        if result.ok:
            is_there = self.oracle.outputs.get(f"/.aioyarn-{result.id}")
            self.world.check(is_there, f"{self.work.name} has succeeded, and has no output")


class Sweep(Activity):
    is_attached = True

    def __init__(self, world, name, random):
        super().__init__(world, name, random)
        self.work.seconds, self.work.is_keyed_sweep = min(self.work.seconds, 3), self.has_key
        self._tasks = [str(index) for index in range(random.randint(1, 8))]
        self._pause = random.choice([0, 0, 0.3])

    def duplicate(self):
        """Return a sweep under the same key. It may have its tasks in another order, and others too."""
        other = super().duplicate()
        if self.random.random() < 0.7:
            tasks = [*self._tasks, "new", "newer"]
            other._tasks = self.random.sample(tasks, self.random.randint(1, len(tasks)))
        return other

    async def _commands(self):
        for task in self._tasks:
            await asyncio.sleep(self._pause)
            yield ["task", task]

    async def act(self, cluster):
        indexes, check = [], self.world.check
        sweep = self.world.keep(cluster.map(self._commands(), **self.options))
        async with sweep:
            self.accepted(sweep.id)
            await self.cancel_if_planned(sweep.cancel)
            try:
                async for result in sweep:
                    check(result.index not in indexes, f"{self.work.name} yields {result.index} twice")
                    indexes.append(result.index)
                    self.oracle.result_received(self.work, result, self._tasks[result.index])
                    await asyncio.sleep(self._pause)
            except ay.JobFailed as failure:
                # A keyed sweep goes on even if the manager has taken its client for dead.
                goes_on = self.has_key and self.work.options.get("rerun", True)
                is_fair = self.cancel_after is not None if goes_on else self.work.may_be_cancelled
                check(is_fair, f"{self.work.name} has stopped early: {failure}")
                return
        is_whole = sorted(indexes) == list(range(len(self._tasks)))
        check(is_whole or self.cancel_after is not None, f"{self.work.name} yields only {indexes}")


class LongSweep(Sweep):
    """A sweep with more tasks than the cluster has room for, so that it may reuse its containers."""

    def __init__(self, world, name, random):
        super().__init__(world, name, random)
        self.work.seconds, self._pause = random.choice([0.5, 1, 3]), 0
        self._tasks = [str(index) for index in range(random.randint(15, 35))]


class EndlessActivity(Activity):
    """An activity whose application never ends without its client, so the next client kills that."""

    def _options(self, name, random):
        return {"name": name}

    async def outlast_the_faults(self, cluster):
        """Raises `ClusterClosed` if the cluster stops first, so that its process can exit and start again."""
        await asyncio.wait([self.world.faults_stopped, cluster._root], return_when=asyncio.FIRST_COMPLETED)
        cluster._link()

    async def resume(self, cluster):
        await self.outlast_the_faults(cluster)
        await asyncio.sleep(1)  # The submission may still have been on its way.
        self.work.may_be_cancelled = True
        for application in await cluster.client.get_applications():
            if application.name == self.work.name:
                with contextlib.suppress(NotFound):
                    await cluster.client.kill_application(application.id)


class Service(EndlessActivity):
    """Restarts and upgrades a service. Once the faults stop, it must be healthy in one of `_versions`.

    Those are the last version that is known to be committed, and any later one whose commit got no answer.
    """

    def __init__(self, world, name, random):
        super().__init__(world, name, random)
        self.work.restarts_in_place, self.work.script = True, self._script
        self._health = ["check"] if random.random() < 0.3 else None
        self._versions = {"0"}

    def _script(self, run, random):
        if run.spawn.argv == ["check"]:
            return 0.1, 0
        return (0.05, 1) if run.spawn.argv[1] == "broken" else (None, 0)

    async def act(self, cluster):
        service = await cluster.service(
            ["serve", "0"], health=self._health, health_interval=3, **self.options
        )
        self.oracle.acknowledged(self.work, service.id)
        for version in map(str, range(1, self.random.randint(1, 4))):
            await asyncio.sleep(self.random.random() * 4)
            # A change is not repeated after a broken link, and an outage may outlast its timeout.
            with contextlib.suppress(Interrupted, ay.InvalidState, ay.RolledBack):
                await self._change(service, version)
        await self.outlast_the_faults(cluster)
        await service.ready(timeout=150)
        while not self._is_up():  # The manager may not know yet that its node has gone.
            await asyncio.sleep(1)
        self.work.may_be_cancelled = True
        await service.stop()

    def _is_up(self):
        live = [run for run in self.work.runs[""] if run.exit_code is None and not run.is_ending]
        return any(run.spawn.argv[1] in self._versions for run in live)

    async def _change(self, service, version):
        self.world.note(f"changes {self.work.name}")
        match self.random.randrange(4):
            case 0:
                await service.restart(timeout=5)
            case 1:
                await service.upgrade(["serve", "broken" if self._health is None else "0"])
                self._versions |= {"0"} if self._health else set()
            case _:
                async with service.upgrade(["serve", version]):
                    await asyncio.sleep(self.random.random())
                    self._versions.add(version)
                self._versions = {version}


class ChangeQueues(Activity):
    """Updates the queues. `possible` lists the sets of names that the cluster may have now.

    There are several after an update that got no answer.
    """

    def __init__(self, world, name, random):
        super().__init__(world, name, random)
        self.possible = [sorted(world.setup.queues)]

    def _options(self, name, random):
        return {}

    async def act(self, cluster):
        for number in range(self.random.randint(1, 3)):
            queues = {**self.world.setup.queues, f"extra{number}": ay.Queue(weight=1)}
            if self.random.random() < 0.3:
                del queues["urgent"]
                self.world.may_lack_a_queue = True
            self.possible.append(sorted(queues))
            await cluster.update_queues(queues)
            self.possible = [sorted(queues)]
            await asyncio.sleep(self.random.random() * 3)

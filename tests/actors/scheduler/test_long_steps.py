"""On a large cluster, a request about all the queues runs in a thread, and other messages wait for it."""

import asyncio
import threading

import pytest

import aioyarn as ay
from aioyarn import Queue, Resource
from aioyarn.actors.scheduler import client_requests, configuration, queries
from aioyarn.protocols.ids import ApplicationId, NodeId
from aioyarn.protocols.messages import admin
from aioyarn.protocols.messages import scheduler as messages
from aioyarn.protocols.messages.client import ListQueues, UpdateQueues
from tests.actors.scheduler.test_link import Manager, swap
from tests.support import eventually

MANY = client_requests.MAX_QUEUES_ON_THE_LOOP + 1


def tenants(count=MANY, prefix="tenant", **settings):
    return {f"{prefix}-{number}": Queue(**settings) for number in range(count)}


@pytest.fixture
def threads(monkeypatch):
    """The thread in which each change has reached the engine."""
    seen, reconfigure = [], configuration.reconfigure

    def recording(*arguments, **options):
        seen.append(threading.current_thread())
        reconfigure(*arguments, **options)

    monkeypatch.setattr(configuration, "reconfigure", recording)
    return seen


@pytest.mark.parametrize(("count", "is_on_loop"), [(2, True), (MANY, False)])
async def test_only_a_large_cluster_changes_its_queues_in_a_thread(system, threads, count, is_on_loop):
    manager = Manager(system, UpdateQueues(Queue(children=tenants(count))))
    for request in [
        UpdateQueues(keywords={"max_priority": 5}),
        swap(1, Queue(children=tenants(count, ordering="fair"))),
        admin.SetQueue("tenant-0", Queue(weight=2), ["weight"]),
        admin.AddLabels({"ssd": True}),
    ]:
        changed, answered = await manager.ask(request)
        assert isinstance(changed, messages.QueuesChanged) and answered.is_change
    assert [thread is threading.current_thread() for thread in threads] == [is_on_loop] * 4


@pytest.mark.parametrize("count", [MANY, 10 * MANY], ids=["decoded at once", "decoded in a thread"])
async def test_messages_wait_in_order_for_a_change_while_the_loop_runs(system, monkeypatch, count):
    has_begun, may_end, reconfigure = threading.Event(), threading.Event(), configuration.reconfigure

    def slow(*arguments, **options):
        has_begun.set()
        assert may_end.wait(30)
        reconfigure(*arguments, **options)

    monkeypatch.setattr(configuration, "reconfigure", slow)
    manager, key = Manager(system), messages.AskKey(Resource(1, 1))
    manager.scheduler.tell(messages.ForwardRequest.of(1, None, UpdateQueues(Queue(children=tenants(count)))))
    manager.scheduler.tell(messages.Admit(ApplicationId.of(1, 1), "user", "tenant-0", None, None, [key]))
    await eventually(has_begun.is_set)
    manager.scheduler.tell(messages.WithdrawRequest(1))  # It comes too late, so the reply is still the truth.
    manager.scheduler.tell(messages.AddNode(NodeId("node:0"), "/rack", Resource(1, 1), ""))
    await asyncio.sleep(0)
    assert not manager.heard
    may_end.set()
    await eventually(lambda: manager.all(messages.Granted))
    assert list(map(type, manager.heard)) == [
        messages.QueuesChanged,
        messages.RequestAnswered,
        messages.Admitted,
        messages.NodeAdded,
        messages.Granted,
    ]


async def test_a_change_that_allows_many_grants_is_answered_before_all_are_made(system):
    manager = Manager(system, UpdateQueues(Queue(children={"default": Queue(max_vcores=1)})))
    application, key = ApplicationId.of(1, 1), messages.AskKey(Resource(1, 1))
    manager.scheduler.tell(messages.AddNode(NodeId("node:0"), "/rack", Resource(600, 600), ""))
    manager.scheduler.tell(messages.Admit(application, "user", "default", None, None, [key]))
    manager.scheduler.tell(messages.AddAsks(application, key, key.resource, 599))
    await manager.ask(UpdateQueues(Queue(children={"default": Queue()})))
    assert 500 < len(manager.all(messages.Granted)) < 600 and manager.all(messages.GrantsPaused)

    def resume():
        manager.scheduler.tell(messages.ResumeGrants())
        return len(manager.all(messages.Granted)) == 600

    await eventually(resume)


async def test_changes_to_many_queues_are_all_or_nothing_and_none_is_lost():
    async with ay.Cluster(queues=tenants(), nodes=0) as cluster:
        job = await cluster.submit(["true"], queue="tenant-0")
        before = await cluster.queues()
        with pytest.raises(ay.ConfigError, match="tenant-0 cannot become a parent"):
            await cluster.update_queues(tenants(prefix="new") | {"tenant-0": Queue(children={"x": 100})})
        assert await cluster.queues() == before
        await asyncio.gather(*(cluster.set_queue(f"tenant-{n}", state="STOPPED") for n in range(3)))
        assert [report.state.name for report in await cluster.queues()][:4] == ["STOPPED"] * 3 + ["RUNNING"]
        await job.cancel()


async def test_the_pages_of_a_list_of_queues_make_up_the_plain_list(monkeypatch):
    monkeypatch.setattr(queries, "REPORTS_PER_PAGE", 50)
    async with ay.Cluster(queues=tenants(), nodes=0) as cluster:
        plain = await cluster._ask(ListQueues())
        assert [report.name for report in plain] == list(tenants())
        assert len(await cluster._ask(ListQueues(in_pages=True))) == 5
        assert await cluster.queues() == plain
        with pytest.raises(ay.NotFound):
            await cluster.queues("no-such-label")

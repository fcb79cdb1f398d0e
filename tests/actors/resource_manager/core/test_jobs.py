"""A job's way through the core, event by event."""

import gc
from types import FunctionType, MethodType, ModuleType

import pytest

import aioyarn as ay
from aioyarn.actors.resource_manager.core import events, outbox
from aioyarn.protocols.errors import StoreUnavailable
from aioyarn.protocols.jobs import JobLaunch, JobSpec
from aioyarn.protocols.launch import LaunchContext
from aioyarn.protocols.messages import client, node, scheduler
from aioyarn.protocols.records import ContainerEnded
from tests.actors.resource_manager.core.driver import NODE, NODE_LINK, SIZE, Driver

SPEC = JobSpec(LaunchContext(command=["job"]), JobLaunch(cwd="/"), SIZE, "job")


@pytest.fixture
def driver():
    driver = Driver()
    driver.join_node()
    return driver


def test_a_job_is_admitted_placed_launched_and_answered(driver):
    job, container = driver.run()
    entries = driver.end(container)
    assert entries.one(outbox.Reply).value.ok
    assert entries.of(scheduler.ReleaseAllocation) and entries.of(scheduler.RemoveApplication)
    assert driver.states_of(job) == ["ACCEPTED", "RUNNING", "FINISHED"]
    assert driver.states_of(container) == ["LAUNCHED", "RUNNING", "COMPLETED"]


def test_a_node_cannot_date_an_end_and_so_charge_for_time_to_come(driver):
    report = ContainerEnded(driver.run()[1], 0, "", 0, finished_at=4e9)
    outcome = driver.send(node.ContainerUpdates([], [report]), NODE_LINK).one(outbox.Reply).value
    assert outcome.ok and outcome.attempts[0].usage.wall_seconds < 60


def test_the_receipt_the_launch_and_the_outcome_each_wait_for_the_store(driver):
    admit, entries = driver.submit()
    assert entries.one(outbox.Receipt).after_save == admit.application.number
    container = driver.grant(admit)
    assert driver.states_of(container) == []
    [launch] = driver.finish_saving().node_commands
    assert (type(launch), launch.container) == (node.LaunchContainer, container)
    assert driver.end(container).one(outbox.Reply).after_save == admit.application.number


def test_with_no_store_no_row_is_built():
    driver = Driver(is_durable=False)
    driver.join_node()
    assert driver.end(driver.run()[1]).one(outbox.Reply).value.ok
    assert driver.rows == {}


def test_a_container_killed_before_its_save_is_never_launched(driver):
    admit, _ = driver.submit()
    container = driver.grant(admit)
    [kill] = driver.send(client.KillApplication(admit.application)).node_commands
    assert (type(kill), kill.container) == (node.KillContainer, container)
    assert driver.finish_saving().node_commands == []


def test_a_grant_for_a_job_that_has_ended_goes_back(driver):
    admit, _ = driver.submit()
    driver.send(client.KillApplication(admit.application))
    grant = scheduler.Granted(admit.application, admit.needs[0], 77, NODE, SIZE, "")
    assert driver.handle(grant) == [scheduler.ReleaseAllocation(77)]


def test_a_repeated_submission_finds_the_first(driver):
    admit, _ = driver.submit(ticket="once")
    entries = driver.send(client.SubmitJob(SPEC, receipt=True, ticket="once"), connection=9)
    assert entries.one(outbox.Receipt).text == admit.application
    assert isinstance(entries.one(outbox.Refusal).error, ay.Interrupted)  # The first call is let go.
    assert not entries.of(scheduler.Admit)


def test_a_refusal_is_an_entry_and_changes_nothing(driver):
    job, _ = driver.run(user="ada")
    rows = dict(driver.rows)
    [refusal] = driver.send(client.GetJob(job), user="eve")
    assert isinstance(refusal.error, ay.AccessDenied)
    assert driver.rows == rows


@pytest.mark.parametrize(
    ("how", "seconds", "is_killed"),
    [
        (events.Withdrawal.CLOSED, 0, True),
        (events.Withdrawal.INTERRUPTED, client.RECONNECT_SECONDS - 1, False),
        (events.Withdrawal.INTERRUPTED, client.RECONNECT_SECONDS, True),
    ],
)
def test_an_attached_job_ends_once_its_client_is_gone_for_good(driver, how, seconds, is_killed):
    caller = driver.caller()
    request = client.SubmitJob(SPEC, attached=True, ticket="mine")
    job = driver.handle(events.Received(request, caller)).one(scheduler.Admit).application
    driver.handle(events.CallWithdrawn(caller, job, how))
    driver.advance(seconds)
    assert driver.states_of(job) == ["KILLING"] * is_killed


def test_a_failed_dependency_cancels_the_whole_chain(driver):
    first, container = driver.run()
    second = driver.submit(after=(first,))[0].application
    third = driver.submit(after=(second,))[0].application
    outcomes = {entry.value.id: entry.value.reason for entry in driver.end(container, 1).of(outbox.Reply)}
    assert outcomes == {first: "exited", second: "dependency_failed", third: "dependency_failed"}


def test_while_the_store_fails_new_work_is_refused_and_old_work_goes_on(driver):
    _, container = driver.run()
    unsaved = driver.submit()[0].application
    error = StoreUnavailable("The disk is full")
    assert driver.handle(events.SaveFailed(error, [unsaved.number])).one(outbox.Refusal).error is error
    assert isinstance(driver.send(client.SubmitJob(SPEC)).one(outbox.Refusal).error, StoreUnavailable)
    assert driver.end(container).one(outbox.Reply).value.ok
    driver.handle(events.StoreRecovered())
    assert driver.send(client.SubmitJob(SPEC)).of(scheduler.Admit)


def test_a_shutdown_is_over_when_the_last_container_has_ended(driver):
    containers = [driver.run()[1] for _ in range(2)]
    entries = driver.handle(events.StopRequested())
    assert [command.container for command in entries.node_commands] == containers[::-1]
    assert [len(driver.end(each).of(outbox.Drained)) for each in containers] == [0, 1]


def test_the_state_holds_no_callable(driver):
    driver.run()
    driver.submit(after=(driver.run(ticket="t")[0],))
    seen, unvisited = set(), [driver.core]
    while unvisited:
        value = unvisited.pop()
        if id(value) not in seen and not isinstance(value, type | ModuleType):
            seen.add(id(value))
            assert not isinstance(value, FunctionType | MethodType), value
            unvisited += gc.get_referents(value)
    assert len(seen) > 100

"""The launcher's queue of commands that wait for their turn, without any process."""

import math

import pytest

from aioyarn.actors.node.launcher.queued_spawns import MAX_QUEUED_SECONDS, QueuedSpawns
from aioyarn.protocols.messages.launcher import ReuseGroup, SetExpiry, Spawn, Terminate, Withdraw


def spawn(container, must_wait=True, name="group"):
    return Spawn(container, ["true"], {}, "/", "", 0, 0, reuse=ReuseGroup(name, 1, must_wait))


@pytest.fixture
def withdrawn():
    return []


@pytest.fixture
def queue(withdrawn):
    """One allocation, which "first" has, and for which "a" and "b" wait."""

    def report(exit):
        withdrawn.append(exit.container)
        queue.forget(exit.container)

    queue = QueuedSpawns(report)
    assert not queue.holds_back(spawn("first", must_wait=False), now=0)
    assert queue.holds_back(spawn("a"), now=0)
    assert queue.holds_back(spawn("b"), now=0)
    return queue


def test_each_exit_lets_the_oldest_start_and_nothing_is_left(queue):
    for ended, started in [("first", "a"), ("a", "b")]:
        assert not queue.startable
        queue.forget(ended)
        assert queue.take().container == started
    queue.forget("b")
    assert (queue._queues, queue._queue_of, queue.due_at) == ({}, {}, math.inf)


def test_another_groups_exit_frees_no_allocation(queue):
    assert not queue.holds_back(spawn("other", must_wait=False, name="another"), now=0)
    queue.forget("other")
    assert not queue.startable


def test_a_command_that_waits_gets_its_applications_lifetime(queue):
    queue.handle(SetExpiry("a", 7))
    queue.forget("first")
    assert queue.take().expires_at == 7


@pytest.mark.parametrize(("order", "ended"), [(Withdraw, ["b", "a"]), (Terminate, ["a"])])
def test_only_commands_that_wait_are_withdrawn(queue, withdrawn, order, ended):
    queue.handle(order("first"))
    queue.handle(order("a"))
    assert withdrawn == ended
    assert not queue.startable


def test_a_queue_is_emptied_once_its_first_command_has_waited_too_long(queue, withdrawn):
    queue.holds_back(spawn("c"), now=0.9 * MAX_QUEUED_SECONDS)
    queue.forget("first")
    queue.take()
    queue.withdraw_overdue(0.9 * MAX_QUEUED_SECONDS)
    assert withdrawn == []
    queue.withdraw_overdue(MAX_QUEUED_SECONDS)
    assert withdrawn == ["c", "b"]


def test_a_withdrawal_that_has_arrived_overtakes_a_command_that_could_start(queue, withdrawn):
    assert queue.holds_back(spawn("alone", name="another"), now=0)
    assert queue.startable
    queue.handle(Withdraw("alone"))
    assert withdrawn == ["alone"]
    assert not queue.startable

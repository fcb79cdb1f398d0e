"""The launcher's queue of commands that wait for a place, without any process."""

import math

import pytest

from aioyarn.actors.node.launcher.queued_spawns import MAX_WAIT_SECONDS, QueuedSpawns
from aioyarn.protocols.messages.launcher import Places, SetExpiry, Spawn, Terminate, Withdraw


def spawn(container, places=1, is_queued=True, name="group"):
    return Spawn(container, ["true"], {}, "/", "", 0, 0, places=Places(name, places, is_queued))


@pytest.fixture
def withdrawn():
    return []


@pytest.fixture
def queue(withdrawn):
    """One place, which "first" has, and for which "a" and "b" wait."""

    def report(exit):
        withdrawn.append(exit.container)
        queue.forget(exit.container)

    queue = QueuedSpawns(report)
    assert not queue.holds_back(spawn("first", is_queued=False), now=0)
    assert queue.holds_back(spawn("a"), now=0)
    assert queue.holds_back(spawn("b"), now=0)
    return queue


def test_each_exit_lets_the_oldest_start_and_nothing_is_left(queue):
    for ended, started in [("first", "a"), ("a", "b")]:
        assert not queue.startable
        queue.forget(ended)
        assert queue.take(now=0).container == started
    queue.forget("b")
    assert (queue._groups, queue._group_of, queue.due_at) == ({}, {}, math.inf)


def test_another_groups_exit_frees_no_place(queue):
    assert not queue.holds_back(spawn("other", name="another"), now=0)
    queue.forget("other")
    assert not queue.startable


def test_a_command_that_waits_gets_its_applications_lifetime(queue):
    queue.handle(SetExpiry("a", 7))
    queue.forget("first")
    assert queue.take(now=0).expires_at == 7


@pytest.mark.parametrize("order", [Withdraw, Terminate])
def test_only_a_command_that_waits_is_withdrawn(queue, withdrawn, order):
    queue.handle(order("first"))
    queue.handle(order("a"))
    assert withdrawn == ["a"]
    assert not queue.startable


def test_a_group_is_withdrawn_only_once_it_has_stood_still(queue, withdrawn):
    queue.forget("first")
    queue.take(now=0.9 * MAX_WAIT_SECONDS)
    queue.withdraw_overdue(1.5 * MAX_WAIT_SECONDS)
    assert withdrawn == []
    queue.withdraw_overdue(2 * MAX_WAIT_SECONDS)
    assert withdrawn == ["b"]

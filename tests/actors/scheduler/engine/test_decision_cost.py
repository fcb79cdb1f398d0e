"""A decision costs the same however much waits. The cost is counted in lines run, never in time."""

import sys
from functools import partial

import pytest
from msgspec.structs import replace

from aioyarn import Queue, Resource
from aioyarn.actors.scheduler.engine.admission import normalize
from aioyarn.actors.scheduler.engine.engine import Engine
from aioyarn.actors.scheduler.engine.reports.summaries import queue_reports
from aioyarn.protocols.queues import Scheduling
from tests.actors.scheduler.engine.rig import ONE, slots


def build(queues=None, nodes=1, size=4, **scheduling):
    engine = Engine(queues or {"default": 100}, Scheduling(**scheduling))
    for number in range(nodes):
        add_node(engine, f"node-{number}", "/rack", size)
    return engine


def add_node(engine, name, rack, size):
    engine.add_node(name, name, rack, {"": slots(size)})


def submit(engine, queue="default", user="user", size=ONE, count=100):
    application = engine.add_application(str(len(engine.applications)), user, engine.tree.leaf(queue))
    engine.set_ask(application, "ask", normalize(engine, size, application.queue), count)
    return application


def applications(many):
    engine = build()
    for _ in range(many):
        submit(engine, count=1)
    return engine


def users(many):
    engine = build()
    for number in range(many):
        submit(engine, user=f"user-{number}")
    return engine


def sizes(many):
    engine = build()
    for number in range(many):
        submit(engine, size=Resource(1 + number, 1), count=1)
    return engine


def queues(many):
    engine = build({f"queue-{number}": Queue() for number in range(many)})
    for number in range(many):
        submit(engine, f"queue-{number}")
    return engine


def nodes(many):
    engine = build(nodes=many, size=1)
    submit(engine, count=2 * many)
    return engine


def idle_nodes_and_a_queue_at_its_maximum(many):
    engine = build({"default": Queue(max_vcores=4)}, nodes=many)
    for number in range(many):
        submit(engine, user=f"user-{number}")
    return engine


def idle_nodes_outside_the_only_rack_allowed(many):
    engine = build(nodes=many, size=8)
    add_node(engine, "wanted", "/wanted", 2)
    application = submit(engine)
    engine.set_ask(application, "ask", ONE, 100, relax_locality=False)
    engine.set_ask(application, "ask", ONE, 100, location="/wanted")
    return engine


def queues_from_a_template(many, nodes=1, **template):
    engine = build(Queue(template=Queue(**template)), nodes)
    for number in range(many):
        submit(engine, f"tenant-{number}")
    return engine


def idle_nodes_and_queues_each_at_their_maximum(many):
    return queues_from_a_template(many, nodes=many, max_vcores=1)


def idle_nodes_and_parents_each_at_their_maximum(many):
    engine = build(Queue(template=Queue(max_vcores=1, template=Queue())), nodes=many)
    for number in range(many):
        submit(engine, f"team-{number}.ci")
    return engine


def applications_in_a_fair_queue(many):
    engine = build({"default": Queue(ordering="fair")})
    for _ in range(many):
        submit(engine)
    return engine


def users_under_hadoops_rules(many):
    engine = build({"default": Queue(min_user_percent=25, user_limit_factor=1)}, rules="hadoop")
    for number in range(many):
        submit(engine, user=f"user-{number}")
    return engine


def users_held_by_max_parallel(many):
    engine = build({"default": Queue(max_parallel=2)})
    for number in range(many):
        submit(engine, user=f"user-{number}")
    return engine


def users_held_by_the_master_limit(many):
    engine = build({"default": Queue(max_master_percent=10)})
    for number in range(many):
        engine.add_application(f"master-{number}", f"user-{number}", engine.tree.leaf("default"), master=ONE)
    submit(engine)
    return engine


def small_asks_behind_a_reservation(many):
    engine = build(nodes=many)
    submit(engine, count=4 * many)
    first, *_ = grant_all(engine)
    submit(engine, size=slots(4), count=1)
    for _ in range(many):
        submit(engine, count=1)
    engine.release(first.number)
    assert not grant_all(engine) and engine.partition("").reservations.all
    return engine


def a_borrower_with_a_backlog_and_nobody_owed(many):
    engine = build({"default": Queue(preemptible=True), "idle": Queue()}, nodes=many)
    for number in range(many):
        submit(engine, user=f"user-{number}")
    return engine


def preemptible_queues_that_are_owed_nothing(many):
    return queues_from_a_template(many, preemptible=True)


def tenants_of(parent, many, nodes=1, taken_by_system=0):
    """The parent is below its guarantee whenever a container ends, and none of its tenants is."""
    parent = replace(parent, preemptible=True, template=Queue())
    engine = build({"tenants": parent, "system": Queue(capacity=0)}, nodes)
    submit(engine, "system", count=taken_by_system)
    grant_all(engine)
    for number in range(many):
        submit(engine, f"tenants.{number}")
    return engine


def tenants_of_a_preemptible_parent(many):
    return tenants_of(Queue(), many)


def tenants_of_a_preemptible_parent_at_its_maximum(many):
    return tenants_of(Queue(max_vcores=4), many, nodes=2)


def tenants_of_a_preemptible_parent_that_is_owed(many):
    return tenants_of(Queue(), many, taken_by_system=2)


def tenants_that_are_owed_and_a_borrower_with_little_to_take(many):
    queues = {"tenants": Queue(template=Queue()), "system": Queue(capacity=0)}
    engine = build(queues | {"borrower": Queue(capacity=0, preemptible=True)}, nodes=many)
    submit(engine, "borrower", count=1)
    submit(engine, "system", count=4 * many - 1)
    grant_all(engine)
    for number in range(many):
        submit(engine, f"tenants.{number}")
    return engine


def a_backlog_that_is_owed_and_nobody_to_preempt(many):
    engine = build({"default": Queue(), "owed": Queue(), "idle": Queue(preemptible=True)}, nodes=many)
    submit(engine, count=4 * many)
    grant_all(engine)
    for number in range(many):
        submit(engine, "owed", f"user-{number}")
    return engine


def grant_all(engine):
    return [allocation for grant in iter(engine.offer, []) for allocation in grant]


def lines_run_by(action):
    lines = 0

    def count(frame, event, argument):
        nonlocal lines
        lines += event == "line" and "scheduler/engine" in frame.f_code.co_filename
        return count

    previous = sys.gettrace()
    sys.settrace(count)
    try:
        action()
    finally:
        sys.settrace(previous)
    return lines


def run_pass(engine):
    engine.advance(engine.now + 1)
    granted = grant_all(engine)
    engine.preempt()
    return granted


def lines_to_replace_a_container(engine):
    """Count the lines for a release, a grant, a search that finds nothing, and preemption."""

    def replace_one():
        engine.release(next(reversed(engine.allocations)))
        assert len(run_pass(engine)) == 1

    run_pass(engine)
    replace_one()  # Figures that are worked out on first use are not part of the cost.
    return lines_run_by(replace_one)


@pytest.mark.parametrize(
    "many",
    [
        applications,
        applications_in_a_fair_queue,
        users,
        users_under_hadoops_rules,
        users_held_by_max_parallel,
        users_held_by_the_master_limit,
        sizes,
        queues,
        queues_from_a_template,
        nodes,
        idle_nodes_and_a_queue_at_its_maximum,
        idle_nodes_and_queues_each_at_their_maximum,
        idle_nodes_and_parents_each_at_their_maximum,
        idle_nodes_outside_the_only_rack_allowed,
        small_asks_behind_a_reservation,
        a_borrower_with_a_backlog_and_nobody_owed,
        preemptible_queues_that_are_owed_nothing,
        tenants_of_a_preemptible_parent,
        tenants_of_a_preemptible_parent_at_its_maximum,
        tenants_of_a_preemptible_parent_that_is_owed,
        tenants_that_are_owed_and_a_borrower_with_little_to_take,
        a_backlog_that_is_owed_and_nobody_to_preempt,
    ],
)
def test_a_decision_does_not_scan(many):
    # A scan would add at least a line for each of the 380 more.
    assert 0 < lines_to_replace_a_container(many(400)) <= lines_to_replace_a_container(many(20)) + 50


def test_a_tenant_that_is_owed_is_found_behind_any_number_that_would_borrow():
    def lines(many):
        engine = build({"tenants": Queue(preemptible=True, template=Queue())}, nodes=many // 4)
        for number in range(many):  # Each is guaranteed one container, and the first half ask for more.
            submit(engine, f"tenants.{number}", size=slots(2) if number < many // 2 else ONE, count=1)
        assert engine.offer()[0].ask.application.queue.name == f"tenants.{many // 2}"
        return lines_run_by(engine.offer)

    assert 0 < lines(400) <= lines(20) + 50


@pytest.mark.parametrize("size", [1, 3])
def test_a_round_of_preemption_costs_in_proportion_to_what_it_takes(size):
    def lines(many):
        engine = build({"default": Queue(capacity=0, preemptible=True), "owner": 100}, nodes=many)
        submit(engine, count=4 * many)
        grant_all(engine)
        submit(engine, "owner", size=slots(size), count=many)
        lines = lines_run_by(engine.preempt)
        assert len(engine.preemption.warned) == size * many
        return lines

    assert lines(400) <= 4.5 * lines(100)


def submit_group(engine, copies, queue="default", user="user"):
    application = engine.add_application(str(len(engine.applications)), user, engine.tree.leaf(queue))
    engine.set_ask(application, "ask", ONE, 1, copies=copies)


def test_a_group_that_reserves_costs_in_proportion_to_its_width():
    def lines(width):
        engine = build(nodes=width, size=1)
        submit(engine, count=width)
        running = grant_all(engine)
        submit_group(engine, width)
        submit(engine, count=1)

        def end_one_by_one():
            for allocation in running:
                engine.release(allocation.number)
                granted = grant_all(engine)
                assert bool(granted) != bool(engine.partition("").reservations.all)
            assert len(granted) == width

        return lines_run_by(end_one_by_one)

    assert lines(128) <= 4.5 * lines(32)


def test_to_preempt_for_a_group_costs_in_proportion_to_its_width():
    def lines(width):
        engine = build({"default": Queue(capacity=0, preemptible=True), "owner": 100}, nodes=width, size=1)
        submit(engine, count=width // 2)
        grant_all(engine)
        submit_group(engine, width, "owner")
        lines = lines_run_by(engine.preempt)
        assert len(engine.preemption.warned) == width // 2
        return lines

    assert lines(128) <= 4.5 * lines(32)


def test_a_round_of_preemption_gives_up_once_for_groups_of_many_widths():
    def lines(width):
        queues = {"default": Queue(capacity=0, preemptible=True), "system": Queue(capacity=0), "owner": 100}
        engine = build(queues, nodes=width, size=1)
        submit(engine, count=width // 2)
        submit(engine, "system", count=width // 2)
        grant_all(engine)
        for copies in range(width, width // 2, -1):
            submit_group(engine, copies, "owner")
        lines = lines_run_by(engine.preempt)
        assert not engine.preemption.warned
        return lines

    assert lines(128) <= 4.5 * lines(32)


def test_a_release_that_no_group_can_use_costs_the_same_however_many_wait():
    def lines(many):
        engine = build(nodes=8, size=1)
        submit(engine, count=8)
        first, second, *_ = grant_all(engine)
        for number in range(many):
            submit_group(engine, 8, user=f"user-{number}")

        def release(allocation):
            engine.release(allocation.number)
            assert not run_pass(engine)

        release(first)
        return lines_run_by(partial(release, second))

    assert 0 < lines(400) == lines(20)


@pytest.mark.parametrize(
    "root",
    [
        Queue(template=Queue(capacity=10)),
        Queue(template=Queue(capacity=ONE)),
        Queue(template=Queue(), children={"system": 20}),
        Queue(template=Queue(), ordering="priority-utilization"),
    ],
    ids=["percents", "amounts", "beside a percent", "by priority"],
)
def test_a_new_tenant_does_not_reorder_all_the_others(root):
    engine = build(root)
    for number in range(400):
        engine.tree.leaf(f"tenant-{number}")
    for number in range(400):
        submit(engine, f"tenant-{number}")
    run_pass(engine)

    def arrive(name):
        submit(engine, name)
        run_pass(engine)

    # At most one in 1% of them pays for a pass, which takes many lines for each of the 400.
    costs = sorted(lines_run_by(partial(arrive, f"newcomer-{number}")) for number in range(4))
    assert 0 < costs[-2] < 2000


@pytest.mark.slow
def test_a_tenant_comes_and_goes_among_ten_thousand_at_the_cost_of_one_among_two_hundred():
    def lines(many):
        engine = preemptible_queues_that_are_owed_nothing(many)
        run_pass(engine)

        def visit():
            application = submit(engine, "newcomer")
            run_pass(engine)
            engine.remove_application(application)
            engine.advance(engine.now + engine.settings.idle_queue_timeout)
            run_pass(engine)
            assert not engine.tree.find("newcomer")

        return lines_run_by(visit)

    assert 0 < lines(9_999) <= lines(200) + 50


def test_the_shares_of_queues_from_one_template_are_worked_out_once_for_a_report():
    engine = queues_from_a_template(200, max_vcores=1)
    assert 0 < lines_run_by(lambda: queue_reports(engine)) < 60 * 200

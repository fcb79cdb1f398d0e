"""What the core reports of the past, before and after a restart."""

from aioyarn.actors.resource_manager.core import outbox
from aioyarn.actors.resource_manager.core.handlers import applications as handlers
from aioyarn.actors.resource_manager.core.model import departed_nodes
from aioyarn.protocols.details import NodeDetails
from aioyarn.protocols.ids import NodeId
from aioyarn.protocols.messages import client, monitor, node, scheduler
from aioyarn.protocols.records import NodeReport
from aioyarn.protocols.saved import NULL_WRITER
from aioyarn.protocols.states import ContainerState, NodeState
from tests.actors.resource_manager.core.driver import NODE, NODE_LINK, SIZE, Driver


def ask(driver, request):
    return driver.send(request).one(outbox.Reply).value


def test_a_lost_node_is_listed_with_its_time_until_it_joins_again():
    driver = Driver(node_timeout=10)
    driver.join_node()
    driver.disconnect_node()
    driver.advance(60)
    [lost] = ask(driver, client.ListNodes())
    assert lost.state == "LOST" and 1010 <= lost.left_at < 1020

    driver = Driver(driver)
    assert not driver.at_start.of(scheduler.RememberNodeSize)
    assert (ask(driver, client.ListNodes()), ask(driver, monitor.GetManagerStatus()).nodes) == (
        [lost],
        {"LOST": 1},
    )
    driver.join_node()
    assert [(each.state, each.left_at) for each in ask(driver, client.ListNodes())] == [("RUNNING", None)]
    assert not [name for _, name in driver.rows if name.startswith("SavedDepartedNode")]


def test_the_node_that_left_longest_ago_is_forgotten_first(monkeypatch):
    monkeypatch.setattr(departed_nodes, "MAX_INACTIVE_NODES", 2)
    departed = departed_nodes.DepartedNodes(NULL_WRITER)
    for name in "abac":
        departed.add(
            NodeDetails(NodeReport(NodeId(f"{name}:1"), "/", NodeState.LOST, SIZE, SIZE, 0), "", 0, 0)
        )
    assert list(departed.by_name) == ["a", "c"]


def test_a_retried_job_keeps_its_first_start_and_its_containers_over_a_restart():
    driver = Driver()
    driver.join_node()
    admit, _ = driver.submit(retries=1, retry_delay=0)
    containers = []
    for code in (3, 0):
        containers.append(container := driver.grant(admit))
        driver.finish_saving()
        driver.send(node.ContainerUpdates([node.StateEntered(container, ContainerState.RUNNING)]), NODE_LINK)
        driver.now += 1
        driver.end(container, code)

    for each in (driver, Driver(driver)):
        assert ask(each, client.GetJob(admit.application)).started_at == 1000
        history = ask(each, monitor.DescribeApplication(admit.application))
        assert not history.omits_containers
        assert [
            (one.id, one.node_id, one.granted_at, one.finished_at, one.exit_status, one.attempt.number)
            for one in history.containers
        ] == [(containers[0], NODE, 1000, 1001, 3, 1), (containers[1], NODE, 1001, 1002, 0, 2)]
        assert ask(each, monitor.DescribeContainer(containers[0])) == history.containers[0]


def test_a_users_list_comes_in_pages_and_looks_at_no_other_users_job(monkeypatch):
    monkeypatch.setattr(handlers, "JOBS_PER_PAGE", 2)
    driver = Driver(history=1)
    jobs = [driver.submit(user=user)[0].application for user in ("ada", "eve") * 4]
    for job in jobs[:2]:  # The second pushes the first out of the history.
        driver.send(client.KillApplication(job))

    def page(user, after=None):
        return [job.id for job in driver.send(client.ListJobs(after), user=user).one(outbox.Reply).value]

    assert page("eve") == jobs[1:5:2] and page(None) == jobs[1:3] and page("bob") == []
    for job in jobs[1::2]:
        del driver.core.applications._by_id[job]  # A look at one of these would now fail.
    assert (page("ada"), page("ada", jobs[4]), page("ada", jobs[6])) == (jobs[2:5:2], [jobs[6]], [])

"""Hadoop's states, events and exit statuses, under Hadoop's names."""

from enum import IntEnum, StrEnum, auto
from typing import Any

CANNOT_START = 127  # The exit status of a container whose command never ran, as a shell would give it.
NODE_FAILURE = -1  # Hadoop's exit status for a container that its node manager could not handle.


class UpperEnum(StrEnum):
    """A string enum whose values are its members' names, in upper case as Hadoop writes them."""

    @staticmethod
    def _generate_next_value_(name: str, *_: Any) -> str:
        return name


class ServiceState(UpperEnum):
    """Whether a cluster or a client has yet to start, is running, or has stopped."""

    INITED = auto()
    STARTED = auto()
    STOPPED = auto()


class ApplicationState(UpperEnum):
    """The state of an application or a job. It is ACCEPTED while it waits, and the last three are final."""

    NEW = auto()
    NEW_SAVING = auto()
    SUBMITTED = auto()
    ACCEPTED = auto()
    RUNNING = auto()
    FINISHED = auto()
    FAILED = auto()
    KILLED = auto()


class FinalStatus(UpperEnum):
    """How an application ended, as its master or the cluster reported it. UNDEFINED until then."""

    UNDEFINED = auto()
    SUCCEEDED = auto()
    FAILED = auto()
    KILLED = auto()
    ENDED = auto()


class AttemptState(UpperEnum):
    """The state of one attempt at running an application's master."""

    NEW = auto()
    SUBMITTED = auto()
    SCHEDULED = auto()
    ALLOCATED_SAVING = auto()
    ALLOCATED = auto()
    LAUNCHED = auto()
    RUNNING = auto()
    FINISHING = auto()
    FINISHED = auto()
    FAILED = auto()
    KILLED = auto()


class NodeState(UpperEnum):
    """The state of a node, as the resource manager sees it. Only a RUNNING node gets new work."""

    NEW = auto()
    RUNNING = auto()
    UNHEALTHY = auto()
    DECOMMISSIONING = auto()
    DECOMMISSIONED = auto()
    LOST = auto()
    REBOOTED = auto()
    SHUTDOWN = auto()


class QueueState(UpperEnum):
    """Whether a queue takes new work. Only a RUNNING one does.

    A DRAINING queue has been removed from the configuration, and disappears with its last application.
    """

    RUNNING = auto()
    STOPPED = auto()
    DRAINING = auto()


class ContainerState(UpperEnum):
    """A container's internal state on its node, which listeners and the transition counter see."""

    NEW = auto()
    LOCALIZING = auto()
    LOCALIZATION_FAILED = auto()
    SCHEDULED = auto()
    RUNNING = auto()
    RELAUNCHING = auto()
    REINITIALIZING = auto()
    REINITIALIZING_AWAITING_KILL = auto()
    PAUSING = auto()
    PAUSED = auto()
    RESUMING = auto()
    KILLING = auto()
    EXITED_WITH_SUCCESS = auto()
    EXITED_WITH_FAILURE = auto()
    CONTAINER_CLEANEDUP_AFTER_KILL = auto()
    DONE = auto()


class PublicContainerState(UpperEnum):
    """A container's state as an application master sees it."""

    NEW = auto()
    RUNNING = auto()
    COMPLETE = auto()


class ContainerSubState(UpperEnum):
    """More detail on a container's public state, such as whether it is paused."""

    SCHEDULED = auto()
    RUNNING = auto()
    PAUSED = auto()
    COMPLETING = auto()
    DONE = auto()


class ContainerEvent(UpperEnum):
    """An event in a container's life on its node, as listeners are told of it."""

    INIT_CONTAINER = auto()
    RESOURCE_LOCALIZED = auto()
    RESOURCE_FAILED = auto()
    CONTAINER_LAUNCHED = auto()
    CONTAINER_EXITED_WITH_SUCCESS = auto()
    CONTAINER_EXITED_WITH_FAILURE = auto()
    CONTAINER_KILLED_ON_REQUEST = auto()
    CONTAINER_RESOURCES_CLEANEDUP = auto()
    RELAUNCH_CONTAINER = auto()
    RESTART_CONTAINER = auto()
    REINITIALIZE_CONTAINER = auto()
    ROLLBACK_REINIT = auto()
    PAUSE_CONTAINER = auto()
    CONTAINER_PAUSED = auto()
    RESUME_CONTAINER = auto()
    CONTAINER_RESUMED = auto()
    UPDATE_CONTAINER_TOKEN = auto()
    KILL_CONTAINER = auto()


class ExitStatus(IntEnum):
    """What a container's exit status means when it is not the process's own code.

    Attributes:
        SUCCESS: The process exited with 0.
        INVALID: The container has not ended, or has no exit code.
        ABORTED: Its master released it, or its node was lost.
        DISKS_FAILED: Its node's disk kept it from starting, or a disk lost some of a job's output.
        PREEMPTED: It was killed to make room for another queue.
        KILLED_EXCEEDED_VMEM: Hadoop's status for too much address space. aioyarn never gives it.
        KILLED_EXCEEDED_PMEM: It used more than its memory, or took its queue or its node past theirs.
        KILLED_BY_APPMASTER: Its master stopped it. A job has this status if it was cancelled or timed out.
        KILLED_BY_RESOURCEMANAGER: The resource manager ordered the kill, as it does for a released container.
        KILLED_AFTER_APP_COMPLETION: Its application had ended.
        KILLED_BY_CONTAINER_SCHEDULER: Hadoop's status for an opportunistic container. aioyarn never gives it.
        KILLED_FOR_EXCESS_LOGS: Hadoop's status for too much output. aioyarn drops the output instead.
        KILLED_EXCEEDED_DISK: Its files took more than its limit. Hadoop has no such status.
        KILLED_EXCEEDED_PROCESSES: It had more processes and threads than its limit. Nor has Hadoop this one.
    """

    SUCCESS = 0
    INVALID = -1000
    ABORTED = -100
    DISKS_FAILED = -101
    PREEMPTED = -102
    KILLED_EXCEEDED_VMEM = -103
    KILLED_EXCEEDED_PMEM = -104
    KILLED_BY_APPMASTER = -105
    KILLED_BY_RESOURCEMANAGER = -106
    KILLED_AFTER_APP_COMPLETION = -107
    KILLED_BY_CONTAINER_SCHEDULER = -108
    KILLED_FOR_EXCESS_LOGS = -109
    KILLED_EXCEEDED_DISK = -120
    KILLED_EXCEEDED_PROCESSES = -121


class Reason(StrEnum):
    """Why a job, or one attempt of it, ended.

    Attributes:
        EXITED: The command exited by itself, with any code.
        SIGNALED: A signal that the cluster did not send ended it.
        TIMED_OUT: It passed its `timeout` or its `lifetime`.
        OUT_OF_MEMORY: It used more than its `memory`, or took its queue or its node past theirs.
        OUT_OF_DISK: Its folder held more than its `disk`, or its queue's `max_disk`. Or a disk had no room
            for its files or its output.
        TOO_MANY_PROCESSES: It had more processes and threads than its queue's `max_processes`.
        CANCELLED: It was cancelled.
        LAUNCH_FAILED: It could not start, as when the program or the `cwd` does not exist.
        DEPENDENCY_FAILED: A job in its `after` did not succeed.
        PREEMPTED: It was killed to make room for another queue, and was not run again.
        NODE_LOST: Its node was lost or shut down, and it was not run again.
    """

    EXITED = auto()
    SIGNALED = auto()
    TIMED_OUT = auto()
    OUT_OF_MEMORY = auto()
    OUT_OF_DISK = auto()
    TOO_MANY_PROCESSES = auto()
    CANCELLED = auto()
    LAUNCH_FAILED = auto()
    DEPENDENCY_FAILED = auto()
    PREEMPTED = auto()
    NODE_LOST = auto()


# The exit statuses of a container that was killed, with no grace, for passing a limit.
LIMIT_REASONS: dict[int, Reason] = {
    ExitStatus.KILLED_EXCEEDED_PMEM: Reason.OUT_OF_MEMORY,
    ExitStatus.KILLED_EXCEEDED_DISK: Reason.OUT_OF_DISK,
    ExitStatus.KILLED_EXCEEDED_PROCESSES: Reason.TOO_MANY_PROCESSES,
}

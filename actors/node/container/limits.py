"""Works out a container's limits for the launcher, and words the diagnostics of one that has passed them."""

from aioyarn.protocols.launch import LaunchContext
from aioyarn.protocols.limits import DEFAULT_MAX_DISK, DEFAULT_MAX_PROCESSES
from aioyarn.protocols.messages.container import Kill, NodeConfig
from aioyarn.protocols.messages.launcher import LimitExceeded, Limits
from aioyarn.protocols.messages.node import TIMED_OUT, LaunchContainer
from aioyarn.protocols.resources import MIB
from aioyarn.protocols.states import ExitStatus

# OpenMP, the libraries under NumPy, and some others otherwise start a thread for each core of the machine.
THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "BLIS_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "NUMEXPR_NUM_THREADS",
    "NUMBA_NUM_THREADS",
    "RAYON_NUM_THREADS",
    "POLARS_MAX_THREADS",
    "GOMAXPROCS",
)


def thread_variables(launch: LaunchContainer, context: LaunchContext) -> dict[str, str]:
    """Return the variables that size thread pools. The job's own environment overrides them."""
    # Most of those libraries fall back on OMP_NUM_THREADS, so a job that sets only that one must get its way.
    threads = context.env.get("OMP_NUM_THREADS", "")
    return dict.fromkeys(
        THREAD_VARIABLES, threads if threads.isdecimal() else str(max(1, launch.resource.vcores))
    )


def launcher_limits(node: NodeConfig, launch: LaunchContainer, folders: tuple[str, ...]) -> Limits:
    """`folders` are those that only this container writes in."""
    queue, is_tenant = launch.queue_limits, launch.confinement is not None
    # The queue's maximum may be below the job's own by now, after a move or new settings.
    given = filter(None, (launch.job.disk if launch.job else None, queue.max_disk))
    disk = min(given, default=DEFAULT_MAX_DISK if is_tenant else None)
    return Limits(
        node=node.id.host,
        node_memory=node.memory,
        node_kill_grace=node.kill_grace,
        memory_request=launch.resource.memory * MIB,
        vcores=launch.resource.vcores,
        in_capped_queue=queue.is_memory_capped,
        processes=queue.max_processes or (DEFAULT_MAX_PROCESSES if is_tenant else None),
        disk=disk * MIB if disk and folders else None,
        folders=folders if disk else (),
        user=launch.user if queue.is_memory_capped or (launch.job and launch.job.function) else "",
        queue_memory=queue.max_memory and queue.max_memory * MIB,
    )


def kill_for(excess: LimitExceeded, node: str, timeout: float | None) -> Kill:
    """Return how a container ends that the launcher is killing: which limit it met, with the figures."""
    used, limit = f"{excess.used / MIB:.1f} MiB", f"{excess.limit // MIB} MiB"
    match excess.kind:
        case "timeout":
            return Kill(ExitStatus.KILLED_BY_APPMASTER, f"{TIMED_OUT} of {timeout:g} s.")
        case "lifetime":
            # Only the resource manager knows whether the lifetime has been extended, and so what this means.
            return Kill(ExitStatus.ABORTED, "Its application's lifetime is over, as far as its node knows.")
        case "memory":  # Hadoop's words, which Spark looks for.
            status = ExitStatus.KILLED_EXCEEDED_PMEM
            what = f"the 'PHYSICAL' memory limit. Current usage: {used} of {limit}"
        case "node":
            status = ExitStatus.KILLED_EXCEEDED_PMEM
            what = (
                f"the memory of its node. The containers on {node} use {excess.total / MIB:.1f} MiB "
                f"of {limit}, and this one, with {used}, is the furthest above its request"
            )
        case "disk":
            status = ExitStatus.KILLED_EXCEEDED_DISK
            what = (
                f"its limit on disk space (disk, or its queue's max_disk). Its files take {used} of {limit}"
            )
        case "room":
            status = ExitStatus.KILLED_EXCEEDED_DISK
            what = (
                f"the room on its node's disk. Its files take {used}, and would leave too little for others"
            )
        case "processes":
            status = ExitStatus.KILLED_EXCEEDED_PROCESSES
            what = (
                "its queue's max_processes. "
                f"It started {excess.used} processes and threads, and may have {excess.limit} at once"
            )
    return Kill(status, f"Container {excess.container} is running beyond {what}. Killing container.")

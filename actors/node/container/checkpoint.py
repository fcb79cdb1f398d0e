"""What a container leaves with the launcher, so that the next node manager can recover it."""

from typing import Self

from msgspec.structs import replace

from aioyarn.actors.node.container.state_machine import Snapshot
from aioyarn.actors.node.container.usage import ContainerUsage
from aioyarn.protocols import codec
from aioyarn.protocols.launch import LaunchContext
from aioyarn.protocols.messages.node import LaunchContainer
from aioyarn.protocols.usage import NOT_MEASURED, Measured
from aioyarn.protocols.wire import Record

_NO_CONTEXT = LaunchContext()


class ContainerCheckpoint(Record, frozen=True):
    """This record is stored: see docs/explanation/recovery.md before changing it.

    `node` is the node's name. For a service, `service` holds its port and how often it had been launched.
    `times_out_at` is the monotonic time at which its timeout ends, counted from its first launch.
    `measured` is what its earlier processes have used, and the last of those ran for `last_seconds`.
    """

    node: str
    launch: LaunchContainer
    machine: Snapshot
    service: tuple[int, int] | None = None
    times_out_at: float | None = None
    measured: Measured = NOT_MEASURED
    last_seconds: float | None = None

    @classmethod
    def of(
        cls,
        node: str,
        launch: LaunchContainer,
        machine: Snapshot,
        service: tuple[int, int] | None,
        times_out_at: float | None,
        usage: ContainerUsage,
    ) -> Self:
        """Make a checkpoint without the parts of `launch` that are large and not needed again.

        The snapshot has the current launch context. Only a service is relaunched, so no other job keeps its
        input.
        """
        job = replace(launch.job, input=None) if launch.job and service is None else launch.job
        if job is not None and job.function is not None:
            job = replace(job, function=replace(job.function, call=b""))
        launch = replace(launch, context=_NO_CONTEXT, job=job)
        return cls(node, launch, machine, service, times_out_at, usage.ended, usage.last_seconds)

    def packed(self) -> bytes:
        return codec.encode_value(self)

    @classmethod
    def unpacked(cls, data: bytes) -> Self:
        checkpoint: Self = codec.decode_value(data, cls)
        return checkpoint

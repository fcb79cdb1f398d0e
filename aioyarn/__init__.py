"""Hadoop YARN's resource manager, scheduler, node managers and containers, as asyncio actors.

Start with `Cluster`, which runs a whole cluster in your event loop, or `connect`, which reaches one
elsewhere. `aioyarn.sync` has both for code that blocks. Everything public is in `__all__`, there, and in
`aioyarn.testing`. To read the source, start with `docs/architecture.md`.

Names are imported on first use, because the launcher process imports this package too and must stay small.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from aioyarn import sync as sync
    from aioyarn.clients.applications.amrm_client import AMRMClient
    from aioyarn.clients.applications.nm_client import NMClient
    from aioyarn.clients.applications.nm_tokens import NMTokenCache
    from aioyarn.clients.applications.request_table import ContainerRequest
    from aioyarn.clients.applications.yarn_client import YarnClient
    from aioyarn.clients.cluster import ClusterClient, connect
    from aioyarn.clients.events import JobEvents
    from aioyarn.clients.executor.executor import Executor
    from aioyarn.clients.job import Job
    from aioyarn.clients.options import JobOptions
    from aioyarn.clients.result import JobFailed, Result
    from aioyarn.clients.service import Service
    from aioyarn.clients.sweep import Sweep
    from aioyarn.clients.task import Task
    from aioyarn.cluster import Cluster
    from aioyarn.protocols.errors import (
        AccessDenied,
        ClusterClosed,
        ConfigError,
        Interrupted,
        InvalidCertificate,
        InvalidRequest,
        InvalidState,
        InvalidToken,
        KeyConflict,
        LogsGone,
        NotFound,
        NotPermitted,
        NotRegistered,
        ProtocolError,
        QueueFull,
        Rejected,
        RolledBack,
        StoreUnavailable,
        Unreachable,
        YarnError,
    )
    from aioyarn.protocols.job_files import FileInfo
    from aioyarn.protocols.jobs import JobStatus
    from aioyarn.protocols.launch import (
        LaunchContext,
        LocalResource,
        LocalResourceType,
        RetryContext,
        RetryPolicy,
        Visibility,
    )
    from aioyarn.protocols.messages.finding import JobEvent
    from aioyarn.protocols.queues import Queue
    from aioyarn.protocols.records import (
        AllocateResponse,
        ApplicationReport,
        ApplicationSpec,
        Container,
        ContainerStatus,
        NodeReport,
        QueueReport,
    )
    from aioyarn.protocols.resources import Resource
    from aioyarn.protocols.sandbox import Sandbox
    from aioyarn.protocols.states import (
        ApplicationState,
        AttemptState,
        ContainerEvent,
        ContainerState,
        ExitStatus,
        FinalStatus,
        NodeState,
        PublicContainerState,
        QueueState,
        Reason,
        ServiceState,
    )
    from aioyarn.protocols.usage import Usage

__all__ = [
    "AMRMClient",
    "AccessDenied",
    "AllocateResponse",
    "ApplicationReport",
    "ApplicationSpec",
    "ApplicationState",
    "AttemptState",
    "Cluster",
    "ClusterClient",
    "ClusterClosed",
    "ConfigError",
    "Container",
    "ContainerEvent",
    "ContainerRequest",
    "ContainerState",
    "ContainerStatus",
    "Executor",
    "ExitStatus",
    "FileInfo",
    "FinalStatus",
    "Interrupted",
    "InvalidCertificate",
    "InvalidRequest",
    "InvalidState",
    "InvalidToken",
    "Job",
    "JobEvent",
    "JobEvents",
    "JobFailed",
    "JobOptions",
    "JobStatus",
    "KeyConflict",
    "LaunchContext",
    "LocalResource",
    "LocalResourceType",
    "LogsGone",
    "NMClient",
    "NMTokenCache",
    "NodeReport",
    "NodeState",
    "NotFound",
    "NotPermitted",
    "NotRegistered",
    "ProtocolError",
    "PublicContainerState",
    "Queue",
    "QueueFull",
    "QueueReport",
    "QueueState",
    "Reason",
    "Rejected",
    "Resource",
    "Result",
    "RetryContext",
    "RetryPolicy",
    "RolledBack",
    "Sandbox",
    "Service",
    "ServiceState",
    "StoreUnavailable",
    "Sweep",
    "Task",
    "Unreachable",
    "Usage",
    "Visibility",
    "YarnClient",
    "YarnError",
    "connect",
]

# Searched in order, so the lighter come first.
_HOMES = (
    "protocols.errors",
    "protocols.job_files",
    "protocols.jobs",
    "protocols.launch",
    "protocols.records",
    "protocols.resources",
    "protocols.queues",
    "protocols.sandbox",
    "protocols.states",
    "protocols.usage",
    "clients.cluster",
    "clients.events",
    "clients.job",
    "clients.options",
    "clients.applications.nm_tokens",
    "clients.applications.request_table",
    "clients.result",
    "clients.task",
    "clients.applications.yarn_client",
    "cluster",
    "clients.applications.amrm_client",
    "clients.applications.nm_client",
    "clients.executor.executor",
)

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name == "sync":
            return import_module("aioyarn.sync")
        for home in _HOMES if name in __all__ else ():
            if (found := getattr(import_module(f"aioyarn.{home}"), name, None)) is not None:
                globals()[name] = found
                return found
        raise AttributeError(f"module 'aioyarn' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__, "sync"})

"""A container's part in its job's `files` and `outputs`: when `job_folder.py` runs, and what is reported."""

import asyncio
import math
from collections.abc import Mapping

from msgspec.structs import replace

from aioyarn.actors.node.container import limits
from aioyarn.actors.node.container.job_folder import InputError, JobFolder
from aioyarn.actors.node.container.spawn import container_folder
from aioyarn.actors.node.localization.localizer import LocalizationFailed
from aioyarn.actors.runtime.actor import Actor
from aioyarn.actors.runtime.steps import Steps
from aioyarn.protocols.bundles import describe_problems
from aioyarn.protocols.functions import CALL_INPUT
from aioyarn.protocols.job_files import FILES_STREAM, KeptFiles
from aioyarn.protocols.launch import LocalResource, Visibility
from aioyarn.protocols.messages.container import NodeConfig
from aioyarn.protocols.messages.files import SentFile
from aioyarn.protocols.messages.launcher import Exited
from aioyarn.protocols.messages.node import LaunchContainer
from aioyarn.protocols.records import MAX_DIAGNOSTICS, ContainerEnded
from aioyarn.protocols.states import ExitStatus

_MAX_NOTE_CHARACTERS = 2000


class JobFiles:
    """It is made only for a job that has inputs, or may have left something."""

    def __init__(self, container: Actor, node: NodeConfig, launch: LaunchContainer, log_prefix: str) -> None:
        assert launch.job is not None
        self._kept: KeptFiles | None = None
        self._refusals = ""
        self._in_thread = container.system.in_thread
        self._job = launch.job
        own_folder = container_folder(node, launch)
        self._disk_limit = limits.launcher_limits(node, launch, (own_folder,)).disk or math.inf
        self._folder = JobFolder(launch.job, launch.confinement, own_folder, log_prefix + FILES_STREAM)
        self._one_at_a_time = asyncio.Lock()  # A kill must not remove the folder while inputs are written.

    def resources(self) -> dict[str, LocalResource]:
        """Return the inputs to fetch. One user's jobs share a copy in the cache, whatever they name it."""
        return {
            each.name: LocalResource(SentFile(each.file, "/input").url, visibility=Visibility.PRIVATE)
            for each in self._job.inputs
            if each.file
        }

    @staticmethod
    def describe(failure: LocalizationFailed) -> str:
        return f"Cannot fetch the input {failure.name!r}: {failure.cause}" if failure.name else failure.reason

    async def place(self, cached: Mapping[str, str]) -> str:
        """Put the inputs in the job's folder. Return why that has failed, or ""."""
        if all(each.name == CALL_INPUT for each in self._job.inputs):
            return ""
        try:
            async with (
                self._one_at_a_time,
                Steps(self._in_thread, self._folder.place(cached, self._disk_limit)) as steps,
            ):
                await steps.finish()
        except InputError as error:
            return str(error)
        return ""

    async def collect(self, exit: Exited, exit_status: int) -> int:
        """Bundle what the job has left, once its processes are gone. Return the bundle's size."""
        job, folder = self._job, self._folder
        value_bytes = 0 if exit.value.is_inline else exit.value.size
        is_wanted = job.has_files or bool(value_bytes)
        async with self._one_at_a_time:
            if exit.exit_code is None or not (folder.may_have_outputs or value_bytes):
                return 0
            if exit_status in (ExitStatus.KILLED_EXCEEDED_DISK, ExitStatus.ABORTED):
                cause = "its node stopped it" if exit_status == ExitStatus.ABORTED else "of their size"
                self._kept = KeptFiles(0, f"Its files were not kept, because {cause}", is_wanted)
                return 0
            async with Steps(self._in_thread, folder.collect(self._disk_limit, value_bytes)) as steps:
                await steps.finish()
        loss = describe_problems(folder.index, are_lost=True)[:_MAX_NOTE_CHARACTERS]
        self._refusals = describe_problems(folder.index, are_lost=False)[:_MAX_NOTE_CHARACTERS]
        if value_bytes and folder.size and not job.has_files:
            loss = ""  # The value is whole, and the rest may be scratch.
        if folder.size or loss:
            self._kept = KeptFiles(folder.size, loss, is_wanted)
        return folder.size

    def added_to(self, report: ContainerEnded) -> ContainerEnded:
        """Return the container's end, with its files. The resource manager decides what a loss means."""
        # A job that has not asked for files may leave a whole virtual environment, links and all.
        note = f"{self._refusals}.\n" if self._refusals and self._job.has_files else ""
        return replace(report, files=self._kept, diagnostics=(report.diagnostics + note)[-MAX_DIAGNOSTICS:])

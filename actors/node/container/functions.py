"""A container's part in a Python function: what it tells the launcher, and what it reports of the value."""

import sys
from collections.abc import Mapping

from msgspec.structs import replace

from aioyarn.actors.node.launcher.handle import import_roots
from aioyarn.protocols.functions import CALL_INPUT, FunctionValue
from aioyarn.protocols.messages.launcher import FunctionLaunch
from aioyarn.protocols.messages.node import LaunchContainer
from aioyarn.protocols.output import Output
from aioyarn.protocols.records import MAX_DIAGNOSTICS, ContainerEnded
from aioyarn.protocols.states import ExitStatus

_BOOTSTRAP = """\
import sys
sys.path += [root for root in sys.argv[1:] if root not in sys.path]
from aioyarn.functions.main import main
main()"""
_DID_NOT_RETURN = "The function's process exited with 0 before the function had returned.\n"
_FAILURE = 1


def interpreter_command() -> list[str]:
    """Return the command of a function's process, or a fork server: this Python, with its packages."""
    return [sys.executable, "-P", "-c", _BOOTSTRAP, *import_roots("aioyarn", "cloudpickle", "tblib")]


def function_launch(launch: LaunchContainer, folder: str, links: Mapping[str, str]) -> FunctionLaunch | None:
    """Return what the launcher needs for the container's function, or None if it runs a command."""
    job = launch.job
    if job is None or job.function is None:
        return None
    inputs = [each for each in job.inputs if each.name != CALL_INPUT]
    # Jobs that differ in these cannot share a fork server, so a file of data is left out.
    code = (each.name for each in inputs if each.is_bundle or each.name.endswith((".py", ".pyc", ".so")))
    modules = {name.partition("/")[0].partition(".")[0] for name in code}
    return FunctionLaunch(
        job.function,
        folder,
        links.get(CALL_INPUT, ""),
        preload=job.preload if isinstance(job.preload, tuple) else (),
        # Libraries read a replica's rank as they are imported, so each replica must import them itself.
        may_fork=job.preload is not False and launch.variables.get("AIOYARN_REPLICAS", "1") == "1",
        shipped=tuple(sorted(modules)) if inputs else None,
    )


def with_value(report: ContainerEnded, launch: LaunchContainer, value: Output) -> ContainerEnded:
    """Return the end of a function's container with its value. One that has left none has not succeeded."""
    by_user_token = launch.confinement is not None and launch.confinement.follows_queue
    is_kept = value.is_inline or (report.files is not None and report.files.size > 0)
    size = value.size if is_kept else 0
    report = replace(report, value=FunctionValue(size, value.inline, launch.user if by_user_token else None))
    if report.exit_status != ExitStatus.SUCCESS or value.size:
        return report
    diagnostics = (report.diagnostics + _DID_NOT_RETURN)[-MAX_DIAGNOSTICS:]
    return replace(report, exit_status=_FAILURE, diagnostics=diagnostics)

"""`Task`: one command of a sweep, with options of its own."""

from typing import Any, Unpack, cast

from msgspec.structs import replace

from aioyarn.clients.arguments import checked
from aioyarn.clients.options import OPTIONS, JobOptions, Runnable, job_spec, lists_job_options
from aioyarn.protocols.errors import InvalidRequest
from aioyarn.protocols.resources import GPU
from aioyarn.protocols.task_spec import TaskSpec

# An option that is not listed belongs to the whole sweep. So a new one is refused until it is added here.
TASK_OPTIONS = frozenset((*TaskSpec.__struct_fields__, "gpus", "shell", "files")) & OPTIONS.keys()


class Task:
    """A command for `ClusterClient.map`, with options that replace the sweep's for this command alone.

    `env`, `files` and `resources` are added to the sweep's. A task that its queue could never run fails as
    `launch_failed`, and the others go on.

    Args:
        command: As for `ClusterClient.run`. It is kept as the attribute `command`.
        **options: The keywords below. One that is left out, or None, is the sweep's. They are kept as the
            attribute `options`.

    Raises:
        InvalidRequest: An option is wrong, or is one that only the whole sweep can have.
        TypeError: A keyword is unknown.
    """

    __slots__ = ("_shell", "_spec", "command", "options")

    def __init__(self, command: Runnable, **options: Unpack[JobOptions]) -> None:
        for name in options:
            if name in OPTIONS and name not in TASK_OPTIONS:
                raise InvalidRequest(f"{name} applies to a whole sweep: give it to map(), not to a Task")
        given = {name: value for name, value in options.items() if value is not None or name not in OPTIONS}
        self.command = command
        self.options = options
        self._spec = _task_spec(given)
        self._shell = bool(given["shell"]) if "shell" in given else None

    def __repr__(self) -> str:
        # The values are left out, since an environment often holds secrets.
        return f"Task({', '.join([repr(self.command), *(f'{name}=...' for name in self.options)])})"


lists_job_options(*OPTIONS.keys() - TASK_OPTIONS, with_defaults=False)(Task)


def _task_spec(given: dict[str, Any]) -> TaskSpec | None:
    """Check the options as a job's, and return those that the cluster must hear of, if there are any."""
    job = job_spec((), **cast(JobOptions, given))
    fields = {
        name: next(
            getattr(each, name)
            for each in (job.context, job.resource, job.launch, job)
            if hasattr(each, name)
        )
        for name in given.keys() & TaskSpec.__struct_fields__
    }
    if given.get("resources") or "gpus" in given:
        # A count of 0 must be sent too, since it takes away what the sweep has.
        zeros = dict.fromkeys([*(given.get("resources") or ()), *[GPU] * ("gpus" in given)], 0)
        fields["resources"] = zeros | dict(job.resource.resources)
    spec = replace(checked(TaskSpec(**fields)), inputs=job.launch.inputs)
    return None if spec == TaskSpec() else spec

"""The options that one task of a sweep has for itself."""

from typing import Annotated

from msgspec import Meta
from msgspec.structs import replace

from aioyarn.protocols.functions import Function, ModuleNames
from aioyarn.protocols.job_files import Inputs, Patterns, check_input_names, size_of_inputs
from aioyarn.protocols.jobs import MAX_INPUT_BYTES, MAX_RETRIES, JobSpec
from aioyarn.protocols.launch import LaunchContext, Seconds
from aioyarn.protocols.records import MAX_DIAGNOSTICS, Label
from aioyarn.protocols.resources import MAX_AMOUNT, Resource
from aioyarn.protocols.settings import Amount, KillGrace
from aioyarn.protocols.wire import Record

_Count = Annotated[int, Meta(ge=0, le=MAX_AMOUNT)]
_BYTES_PER_SPEC = 500  # An estimate, apart from its text and its input.
_OF_LAUNCH = ("cwd", "input", "disk", "kill_grace", "outputs", "function", "preload")
_OF_JOB = ("label", "timeout", "retries", "retry_delay", "rerun")


class TaskSpec(Record, frozen=True):
    """Each field is the job option of its name, and None takes the sweep's. This record is stored.

    Attributes:
        env: Is added to the sweep's variables.
        resources: Is added to the sweep's named resources. GPUs are among them.
        inputs: The task's `files`, which are added to the sweep's.
        function: What the task calls, if its command is a Python function.
        refusal: Why its queue does not allow these options. The resource manager sets this, and the task then
            fails without running.
    """

    env: dict[str, str] = {}
    cwd: Annotated[str, Meta(min_length=1, max_length=4096)] | None = None
    input: Annotated[bytes, Meta(max_length=MAX_INPUT_BYTES)] | None = None
    memory: Amount | None = None
    vcores: _Count | None = None
    resources: dict[str, _Count] = {}
    label: Label | None = None
    disk: Amount | None = None
    kill_grace: KillGrace | None = None
    timeout: Seconds | None = None
    retries: Annotated[int, Meta(ge=0, le=MAX_RETRIES)] | None = None
    retry_delay: Annotated[float, Meta(ge=0, le=1e9)] | None = None
    rerun: bool | None = None
    inputs: Inputs = ()
    outputs: Patterns | None = None
    refusal: Annotated[str, Meta(max_length=MAX_DIAGNOSTICS)] = ""
    function: Function | None = None
    preload: ModuleNames | bool | None = None

    @property
    def size(self) -> int:
        """An estimate of the bytes that it holds."""
        texts = (
            *self.env,
            *self.env.values(),
            *self.resources,
            self.cwd or "",
            self.refusal,
            *(self.outputs or ()),
            *(self.preload if isinstance(self.preload, tuple) else ()),
        )
        data = (
            len(self.input or b"")
            + size_of_inputs(self.inputs)
            + (self.function.size if self.function else 0)
        )
        return _BYTES_PER_SPEC + sum(map(len, texts)) + data

    def applied_to(self, sweep: JobSpec, command: list[str]) -> JobSpec:
        """Return the task as a job. Raises `InvalidRequest` if its environment or its size is malformed."""
        launch = replace(sweep.launch, **self._given(_OF_LAUNCH))
        if self.inputs:
            inputs = tuple({each.name: each for each in (*launch.inputs, *self.inputs)}.values())
            check_input_names(inputs)
            launch = replace(launch, inputs=inputs)
        if self.cwd is not None:
            launch = replace(launch, cwd_origin="given", in_own_folder=False)
        elif (self.disk is not None or launch.has_files) and launch.cwd_origin == "default":
            launch = replace(launch, in_own_folder=True)
        launch = replace(
            launch,
            limit_memory=launch.limit_memory or self.memory is not None,
            limit_threads=launch.limit_threads or self.vcores is not None,
        )
        usual = sweep.resource
        resource = Resource(
            self.memory or usual.memory,
            usual.vcores if self.vcores is None else self.vcores,
            {name: count for name, count in {**usual.resources, **self.resources}.items() if count},
        )
        context = LaunchContext(command, {**sweep.context.env, **self.env} if self.env else sweep.context.env)
        return replace(sweep, context=context, launch=launch, resource=resource, **self._given(_OF_JOB))

    def _given(self, names: tuple[str, ...]) -> dict[str, object]:
        return {name: value for name in names if (value := getattr(self, name)) is not None}

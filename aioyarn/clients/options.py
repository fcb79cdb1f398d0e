"""The options of a job. Each is declared once, in `JobOptions`, and `job_spec` turns them into a `JobSpec`.

The keywords of `run`, `submit`, `map`, `service` and `mapreduce`, the text that `help()` shows for them, and
the flags of the commands (`cli/flags.py`) all come from that declaration.

To add an option, declare it in `JobOptions`, and give it a field of the same name in `JobSpec` (for the
resource manager) or in `JobLaunch` (for the node). The value is then checked against that field's type and
limits, and copied there. Only an option that has no field of its own needs a line in `job_spec`. One
that decides what the command does or prints also needs a line in `_fingerprint`.
"""

import inspect
import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from datetime import datetime, timedelta
from functools import cache
from typing import (
    TYPE_CHECKING,
    Annotated,
    Any,
    NamedTuple,
    Protocol,
    TypedDict,
    TypeVar,
    Unpack,
    cast,
    get_args,
)

from msgspec.structs import replace

from aioyarn.clients.arguments import Duration, argument, checked, checker, flag
from aioyarn.clients.fingerprints import digest_of_call, fingerprint
from aioyarn.clients.input_files import FileName, FileSource, parse_inputs, parse_patterns
from aioyarn.clients.job import Job
from aioyarn.protocols.errors import InvalidRequest
from aioyarn.protocols.functions import MAX_IMPORTS, ModuleNames
from aioyarn.protocols.ids import ApplicationId
from aioyarn.protocols.jobs import MAX_START_AT, Fingerprint, JobLaunch, JobSpec
from aioyarn.protocols.launch import Command, LaunchContext, describe_command, to_argv
from aioyarn.protocols.metadata import check_metadata
from aioyarn.protocols.resources import GPU, MAX_AMOUNT, Resource, parse_memory
from aioyarn.protocols.sandbox import GUARD, Sandbox, SandboxChoice
from aioyarn.protocols.settings import did_you_mean
from aioyarn.protocols.values import brief_repr

if TYPE_CHECKING:
    from aioyarn.clients.functions.packing import PackedCall

MAPREDUCE_RETRIES = 3  # The default of `retries` in a map/reduce job.

StartTime = datetime | float | timedelta  # A number is Unix seconds, and a `timedelta` counts from now.

Runnable = Command | Callable[[], object]  # What a job may run: a program, or a Python function.

FunctionT = TypeVar("FunctionT", bound=Callable[..., Any])


class JobOption(NamedTuple):
    """What the declaration of an option says besides its name and type.

    Attributes:
        default: The value that is used if the option is not given.
        help: A sentence or two, which must suit both the keyword and the flag.
        convert: Takes the option's name and the caller's value, and returns the value to use or raises
            `InvalidRequest`. Most options need none, since the type of their field is check enough.
        flag: The flag's name, if it is not the option's own.
        has_flag: False for an option that is of no use to a command.
    """

    default: Any
    help: str
    convert: Callable[[str, Any], Any] | None = None
    flag: str | None = None
    has_flag: bool = True


class JobHandle(Protocol):
    """A `Job` or a `Sweep`."""

    @property
    def id(self) -> ApplicationId: ...


def _whole_number(option: str, value: object) -> Any:
    return value if type(value) is int else argument(option, value, int)


def _name(option: str, value: object) -> object:
    """Check a job's name. An empty one is the same as none."""
    return None if value is None or (isinstance(value, str) and not value) else _field_checker(option)(value)


def _mapping(option: str, value: object) -> object:
    if value is not None and not isinstance(value, Mapping):
        raise InvalidRequest(f"{option} must be a dict, not {type(value).__name__}")
    return value


def _metadata(option: str, value: object) -> dict[str, str]:
    return {} if value is None else check_metadata(value)


def _bytes(option: str, value: object) -> bytes | None:
    if value is not None and not isinstance(value, bytes | bytearray | memoryview):
        raise InvalidRequest(f"{option} must be bytes, not {type(value).__name__}")
    return None if value is None else bytes(value)


def _size(option: str, value: Any) -> int | None:
    try:
        return None if value is None else parse_memory(value)
    except InvalidRequest as error:
        raise InvalidRequest(f"{option}: {error}") from None


def _start_time(option: str, value: object) -> dict[str, float]:
    """Return the field of `JobSpec` to set. A `datetime` with no time zone is in local time."""
    if value is None:
        return {}
    with suppress(InvalidRequest, OverflowError, ValueError):
        seconds = argument(option, value.timestamp() if isinstance(value, datetime) else value, float)
        if abs(seconds) <= MAX_START_AT:
            return {"start_delay" if isinstance(value, timedelta) else "start_at": max(0.0, seconds)}
    raise InvalidRequest(
        f"{option} must be a datetime, Unix seconds or a timedelta, before 3058, not {brief_repr(value)}"
    )


def _sandbox(option: str, value: object) -> object:
    if value is None or isinstance(value, Sandbox | bool) or (isinstance(value, str) and value == GUARD):
        return value
    raise InvalidRequest(f'{option} must be a Sandbox, True, False or "{GUARD}", not {brief_repr(value)}')


def _module_names(option: str, value: object) -> object:
    if isinstance(value, bool):
        return value and ()
    if value is None:
        return ()
    if not isinstance(value, str | bytes | Mapping) and isinstance(value, Iterable):
        with suppress(InvalidRequest):
            return argument(option, list(value), ModuleNames)
    raise InvalidRequest(
        f'{option} must be False or a list of up to {MAX_IMPORTS} modules such as ["sklearn.svm"], '
        f"not {brief_repr(value)}"
    )


class JobOptions(TypedDict, total=False):
    """The keywords that `run`, `submit`, `map`, `service` and `mapreduce` share."""

    queue: Annotated[
        str, JobOption("default", "The queue to run in. It must be a leaf: one with no queues below it.")
    ]
    user: Annotated[
        str | None,
        JobOption(None, "The user whose share the job counts against. Default: the token's, or else you."),
    ]
    name: Annotated[str | None, JobOption(None, "A name to show in lists.", _name)]
    metadata: Annotated[
        Mapping[str, str] | None,
        JobOption(None, "Names and values of your own, to find the job by and to group usage by.", _metadata),
    ]
    vcores: Annotated[
        int | None,
        JobOption(None, "The cores that the job gets while others want them too. Default: 1."),
    ]
    memory: Annotated[
        int | str | None, JobOption(None, "A limit on memory, in MiB or such as 2GiB. Default: the queue's.")
    ]
    disk: Annotated[
        int | str | None,
        JobOption(
            None, "Give the job a folder of its own that may hold this much, in MiB or such as 2GiB.", _size
        ),
    ]
    gpus: Annotated[int, JobOption(0, "How many GPUs the job gets. No other job shares them.", _whole_number)]
    resources: Annotated[
        Mapping[str, int] | None,
        JobOption(None, "Counts of named resources, such as licences.", _mapping, flag="--resource"),
    ]
    label: Annotated[str | None, JobOption(None, "The label of the nodes to run on. Default: the queue's.")]
    replicas: Annotated[
        int, JobOption(1, "How many copies of the command start together. Their output is joined by rank.")
    ]
    priority: Annotated[
        int | None, JobOption(None, "A job with a higher priority starts first. Default: the queue's.")
    ]
    timeout: Annotated[
        Duration | None, JobOption(None, "How long each attempt may run. Default: the queue's.")
    ]
    kill_grace: Annotated[
        Duration | None, JobOption(None, "The time between SIGTERM and SIGKILL. Default: the node's.")
    ]
    lifetime: Annotated[
        Duration | None, JobOption(None, "How long the whole job may take, from its submission.")
    ]
    retries: Annotated[int, JobOption(0, "How many times a command that fails is tried again.")]
    retry_delay: Annotated[
        Duration, JobOption(0.25, "The pause before the first retry. It doubles each time.")
    ]
    rerun: Annotated[bool, JobOption(True, "Run the command again if it is preempted or its node is lost.")]
    after: Annotated[Iterable[JobHandle | str] | None, JobOption(None, "Jobs that must succeed first.")]
    start_at: Annotated[
        StartTime | None,
        JobOption(
            None, "The job starts no earlier than this: a date and time, or a time from now.", _start_time
        ),
    ]
    key: Annotated[
        str | None,
        JobOption(
            None, "An idempotency key: the same work again finds the first job. Other work is refused."
        ),
    ]
    env: Annotated[Mapping[str, str] | None, JobOption(None, "Extra environment variables.", _mapping)]
    inherit_env: Annotated[bool, JobOption(False, "Pass on this process's whole environment.", flag)]
    cwd: Annotated[
        str | os.PathLike[str] | None,
        JobOption(None, "The directory to run in. Default: this one, or a new one for a tenant or files."),
    ]
    files: Annotated[
        Mapping[str, FileSource] | None,
        JobOption(None, "Files and folders to put in the job's folder, by name.", parse_inputs, "--file"),
    ]
    outputs: Annotated[
        Iterable[FileName] | None,
        JobOption(
            None,
            "Globs of the files to keep. Default: all that the job leaves in its own folder, but the inputs.",
            parse_patterns,
            "--keep",
        ),
    ]
    sandbox: Annotated[
        SandboxChoice,
        JobOption(
            None, "How the job is confined. Default: by whose token submits it, and for whom.", _sandbox
        ),
    ]
    input: Annotated[bytes | None, JobOption(None, "What the command reads on stdin.", _bytes)]
    preload: Annotated[
        Iterable[str] | bool,
        JobOption(
            (),
            "Modules to import ahead for a function, beyond those that are learned. With False, each call "
            "gets a new interpreter.",
            _module_names,
            has_flag=False,
        ),
    ]
    shell: Annotated[bool, JobOption(False, "Run the command as one /bin/sh command line.", flag)]


_DECLARATIONS = {name: get_args(each) for name, each in JobOptions.__annotations__.items()}
OPTION_TYPES: dict[str, Any] = {name: kind for name, (kind, _) in _DECLARATIONS.items()}
OPTIONS: dict[str, JobOption] = {name: option for name, (_, option) in _DECLARATIONS.items()}
_DEFAULTS = {name: option.default for name, option in OPTIONS.items()}


_SPEC_FIELDS, _LAUNCH_FIELDS = inspect.get_annotations(JobSpec), inspect.get_annotations(JobLaunch)
# These options have a field of their name, but `job_spec` works out what goes there.
_NOT_COPIED = {"name", "start_at", "outputs", "after", "cwd", "metadata"}
_SPEC_DEFAULTS = {name: _DEFAULTS[name] for name in _SPEC_FIELDS.keys() & OPTIONS.keys() - _NOT_COPIED}
_LAUNCH_DEFAULTS = {name: _DEFAULTS[name] for name in _LAUNCH_FIELDS.keys() & OPTIONS.keys() - _NOT_COPIED}


@cache
def _field_checker(name: str) -> Callable[[object], Any]:
    """Return the check of a value for this field of `JobSpec` or `JobLaunch`."""
    return checker(name, (_SPEC_FIELDS | _LAUNCH_FIELDS)[name])


def job_spec(command: Runnable, /, **given: Unpack[JobOptions]) -> JobSpec:
    """Check a command and the options that were given, and return the spec to submit.

    Raises `TypeError` for an unknown option, and `InvalidRequest`, naming the option, for a wrong value.
    """
    spec, launch, options = _SPEC_DEFAULTS.copy(), _LAUNCH_DEFAULTS.copy(), _DEFAULTS.copy()
    for key, value in given.items():
        if key not in OPTIONS:
            raise TypeError(f"A job has no option {key!r}.{did_you_mean(key, OPTIONS)}")
        if (convert := OPTIONS[key].convert) is not None:
            value = convert(key, value)
        if key in spec:
            spec[key] = _field_checker(key)(value)
        elif key in launch:
            launch[key] = _field_checker(key)(value)
        else:
            options[key] = value
    if callable(command):
        argv, launch["function"], launch["inputs"] = _packed(command, options["shell"])
    else:
        argv = argv_of(command, options["shell"])
    env = {**(os.environ if options["inherit_env"] else {}), **(options["env"] or {})}
    cwd = _working_directory(options["cwd"])
    name = options["name"] or describe_command(argv[2] if options["shell"] and argv else argv) or "N/A"
    if options["start_at"]:
        spec |= options["start_at"]
    if options["after"] is not None:
        spec["after"], spec["failed_dependency"] = _dependencies(options["after"])
    if options["files"] or options["outputs"] is not None:
        launch["inputs"] = (*launch.get("inputs", ()), *(options["files"] or ()))
        launch["outputs"] = options["outputs"]
        sources = (each.output for each in launch["inputs"] if each.output and not each.output.containers)
        after = tuple(dict.fromkeys((*spec.get("after", ()), *(each.job for each in sources))))
        spec["after"] = argument("after", after, _SPEC_FIELDS["after"])
    if options["metadata"]:
        spec["metadata"] = options["metadata"]
    job = JobSpec(
        LaunchContext(argv, env),
        JobLaunch(
            cwd,
            limit_memory=options["memory"] is not None,
            limit_threads=options["vcores"] is not None,
            cwd_origin="default" if options["cwd"] is None else "given",
            **launch,
        ),
        _resource(options),
        name,
        is_named=options["name"] is not None,
        **spec,
    )
    return job if job.key is None else replace(job, fingerprint=_fingerprint(job, command, options))


def _packed(function: Callable[[], object], shell: bool) -> "PackedCall":
    from aioyarn.clients.functions.packing import pack_call

    if shell:
        raise InvalidRequest("shell=True is for a command line, and this is a function")
    return pack_call(function)


def _fingerprint(job: JobSpec, command: Runnable, options: Mapping[str, Any]) -> Fingerprint:
    """Say what the work under a key is: the options that decide its result, and not how it is scheduled.

    Only what the caller has named counts. The inherited variables and the default `cwd` differ between two
    web workers, or two deploys, that repeat the same request. `input_sender.py` adds the content of `files`.
    """
    return fingerprint(
        command=job.context.command,
        function=callable(command) and digest_of_call(command),
        env=[(name, job.context.env[name]) for name in sorted(options["env"] or ())],
        inherit_env=options["inherit_env"],
        cwd=options["cwd"] is not None and job.launch.cwd,
        input=job.launch.input,
        replicas=job.replicas > 1 and job.replicas,
        outputs=job.launch.outputs is not None and [job.launch.outputs],
    )


def in_callers_folder(spec: JobSpec) -> JobSpec:
    """Have a job with no `cwd` run in the caller's, even for a tenant, if the token is the cluster's.

    On a command line the directory is a part of what was asked for, so it also counts towards a key's work.
    """
    if spec.launch.cwd_origin != "default" or spec.launch.has_files:
        return spec
    work = (
        None if spec.fingerprint is None else {**spec.fingerprint, **fingerprint(directory=spec.launch.cwd)}
    )
    return replace(spec, launch=replace(spec.launch, cwd_origin="caller"), fingerprint=work)


def argv_of(command: Command, shell: bool) -> list[str]:
    """Return the words to execute. With `shell` they begin with `/bin/sh -c`."""
    if callable(command):
        raise InvalidRequest("A function is for call, run, submit, map and executor. This needs a command")
    if not shell:
        return to_argv(command)
    # As in `subprocess`: nothing is substituted, and further words are the script's $0, $1 and so on.
    words = to_argv([command] if isinstance(command, str) else command)
    return words and ["/bin/sh", "-c", *words]


def lists_job_options(*without: str, with_defaults: bool = True) -> Callable[[FunctionT], FunctionT]:
    """Add the job options, less those named, to the end of a method's docstring, for `help()` to show."""

    def add(method: FunctionT) -> FunctionT:
        lines = [
            f"    {name}: {option.help}"
            + f" Default: {option.default!r}." * (with_defaults and option.default is not None)
            for name, option in OPTIONS.items()
            if name not in without
        ]
        heading = "Keyword Args (times are seconds or a `timedelta`):"
        method.__doc__ = "\n".join([inspect.cleandoc(method.__doc__ or ""), "", heading, *lines])
        return method

    return add


def _resource(options: Mapping[str, Any]) -> Resource:
    memory, named = options["memory"], dict(options["resources"] or {})
    if options["gpus"]:
        named = {GPU: options["gpus"], **named}
    vcores = 1 if options["vcores"] is None else options["vcores"]
    resource = Resource(0 if memory is None else memory, vcores, named)
    if memory is not None and not resource.memory:
        raise InvalidRequest("memory must be at least 1 MiB. For no limit, leave it out")
    # `Resource` has checked the types, but it takes numbers that are too large to send.
    is_ordinary = not named and 0 <= resource.memory <= MAX_AMOUNT and 0 <= resource.vcores <= MAX_AMOUNT
    return resource if is_ordinary else checked(resource)


def _working_directory(cwd: str | os.PathLike[str] | None) -> str:
    try:
        if cwd is None:
            return os.getcwd()
        path = os.fsdecode(cwd)
        if b"\0" in os.fsencode(path):
            raise ValueError("it holds a NUL character")
        # After a symbolic link, `..` is the parent of the link's target, so it cannot simply be cut out.
        path = os.path.realpath(path) if ".." in path.split("/") else os.path.abspath(path)
    except (OSError, TypeError, ValueError) as error:
        raise InvalidRequest(f"cwd must be a path, and the current directory must exist: {error}") from None
    return cast(str, _field_checker("cwd")(path))


def _dependencies(after: object) -> tuple[tuple[ApplicationId, ...], ApplicationId | None]:
    """Return the ids of the jobs to wait for, and the id of one that is known to have failed.

    A handle that has heard how its job ended is judged here, since the cluster may have forgotten the job.
    """
    if isinstance(after, str) or not isinstance(after, Iterable):
        raise InvalidRequest(f"after must be a list of jobs or their ids, not {brief_repr(after)}")
    unfinished: dict[ApplicationId, None] = {}
    failed = None
    for each in after:
        job = getattr(each, "_job", each)  # A sweep that has started holds a `Job`.
        if isinstance(job, Job) and (outcome := job._tracker.known_outcome) is not None:
            failed = failed or (None if outcome.ok else job.id)
        else:
            unfinished[ApplicationId.parse(cast(str, getattr(each, "id", each)))] = None
    return argument("after", tuple(unfinished), _SPEC_FIELDS["after"]), failed

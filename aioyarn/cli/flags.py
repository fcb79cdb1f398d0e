"""Makes a command's flags from declarations, such as those of the job options in `clients/options.py`."""

import inspect
import os
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Annotated, Any, NamedTuple, cast

from typer import Option

from aioyarn.cli.durations import parse_start_time, time_parser
from aioyarn.cli.output.messages import complain
from aioyarn.cli.output.streams import read_blocking
from aioyarn.clients.arguments import Duration
from aioyarn.clients.cluster import ClusterClient, connect
from aioyarn.clients.input_files import FileName, FileSource
from aioyarn.clients.options import OPTION_TYPES, OPTIONS, FunctionT, JobHandle, JobOptions, StartTime
from aioyarn.protocols.errors import InvalidRequest
from aioyarn.protocols.jobs import MAX_INPUT_BYTES
from aioyarn.protocols.sandbox import GUARD, Sandbox, SandboxChoice

Connect = Annotated[
    Path | None,
    Option(
        "--connect",
        envvar="AIOYARN_CONNECT",
        metavar="FILE",
        help="A cluster's connection file. Default: start a cluster in this process.",
    ),
]
# For the commands that say what a node offers.
Resources = Annotated[
    list[str] | None, Option("--resource", metavar="NAME=COUNT", help="A named resource. May be repeated.")
]


def parse_pairs(pairs: list[str] | None, flag: str) -> dict[str, str]:
    """Turn the `NAME=VALUE` words of a repeated flag into a dict."""
    for pair in pairs or ():
        if "=" not in pair:
            raise InvalidRequest(f"{flag} {pair}: expected NAME=VALUE")
    return dict(pair.split("=", 1) for pair in pairs or ())


def parse_resources(pairs: list[str] | None, flag: str = "--resource") -> dict[str, int]:
    """Turn the `NAME=COUNT` words of a repeated flag into a dict."""
    counts = {}
    for pair in pairs or ():
        name, _, count = pair.partition("=")
        try:
            counts[name.strip()] = int(count)
        except ValueError:
            raise InvalidRequest(f"{flag} {pair}: expected NAME=COUNT, with a whole number") from None
    return counts


def _read_file(path: str, flag: str) -> bytes:
    """Return all of a file, or with `-` of stdin."""
    data = bytearray()
    try:
        with open(0 if path == "-" else path, "rb", closefd=path != "-") as file:
            for chunk in iter(partial(read_blocking, file.fileno()), b""):
                data += chunk
                if len(data) > MAX_INPUT_BYTES:
                    raise InvalidRequest(f"{flag} {path} is over the limit of {MAX_INPUT_BYTES} bytes")
    except OSError as error:
        raise InvalidRequest(f"{flag} {path}: {error.strerror}") from None
    return bytes(data)


def _parse_files(words: list[str], flag: str) -> dict[str, str]:
    """Turn the `[NAME=]PATH` words of a repeated `--file` into a dict. A path may hold `=` too."""
    files: dict[str, str] = {}
    for word in words:
        name, has_name, path = word.partition("=")
        if not has_name or (os.path.lexists(word) and not os.path.lexists(path)):
            name, path = os.path.basename(os.path.abspath(word)), word
        if name in files:
            raise InvalidRequest(f"{flag} {word}: the name {name!r} is given twice. Write NAME=PATH")
        files[name] = path
    return files


def _parse_sandbox(words: list[str], flag: str) -> SandboxChoice:
    """Turn the words of a repeated `--sandbox` into a level, or into the paths and the network to allow."""
    levels: dict[str, SandboxChoice] = {"on": True, "off": False, GUARD: GUARD}
    if len(words) == 1 and words[0].strip().lower() in levels:
        return levels[words[0].strip().lower()]
    paths: dict[str, list[str]] = {"read": [], "write": []}
    for word in words:
        kind, _, path = word.partition("=")
        if kind in paths and path:
            paths[kind].append(os.path.abspath(path))
        elif word not in ("on", "network"):
            raise InvalidRequest(
                f"{flag} {word}: expected on, read=PATH, write=PATH or network, or else only off or guard"
            )
    return Sandbox(read=paths["read"], write=paths["write"], network="network" in words)


class FlagForm(NamedTuple):
    """How the options of one type are written on the command line.

    Attributes:
        type: The type that Typer is given.
        make: Makes Typer's `Option`.
        hint: Is added to the option's help.
        parse: Takes Typer's value and the flag's name, and returns the option's value.
    """

    type: Any
    make: Callable[..., Any] = Option
    hint: str = ""
    parse: Callable[[Any, str], Any] | None = None


def repeated(metavar: str, parse: Callable[[Any, str], Any] | None = None) -> FlagForm:
    """Return the form of a flag that may be given several times."""
    return FlagForm(list[str] | None, partial(Option, metavar=metavar), " May be repeated.", parse)


_TIME = FlagForm(
    float | None, partial(Option, parser=time_parser(), metavar="TIME"), " Such as 90s, 5m or 2h."
)
# By the option's type. Typer takes the other types (str, int, float and bool) as they are.
_FORMS: dict[Any, FlagForm] = {
    Duration: _TIME,
    Duration | None: _TIME,
    StartTime | None: FlagForm(
        str | None,
        partial(Option, metavar="WHEN"),
        " Such as 5m, 2031-05-17T03:00 or Unix seconds.",
        parse_start_time,
    ),
    int | str | None: FlagForm(str | None),
    str | os.PathLike[str] | None: FlagForm(Path | None),
    bytes | None: FlagForm(
        str | None,
        partial(Option, metavar="FILE"),
        " Give a file, or - for this program's stdin.",
        _read_file,
    ),
    Mapping[str, int] | None: repeated("NAME=COUNT", parse_resources),
    Mapping[str, str] | None: repeated("NAME=VALUE", parse_pairs),
    Iterable[JobHandle | str] | None: repeated("ID"),
    Mapping[str, FileSource] | None: repeated("[NAME=]PATH", _parse_files),
    Iterable[FileName] | None: repeated("GLOB"),
    SandboxChoice: repeated("WHAT", _parse_sandbox)._replace(
        hint=" Give on, off or guard; or repeat it with read=PATH, write=PATH and network."
    ),
}


class Flag(NamedTuple):
    """One flag of a command. `name` is as it is typed, such as "--retry-delay"."""

    name: str
    form: FlagForm
    default: object
    help: str


def flag_form(kind: Any) -> FlagForm:
    """Return how a value of this type is written on the command line."""
    return _FORMS.get(kind) or FlagForm(kind)


def with_flags(flags: Mapping[str, Flag]) -> Callable[[FunctionT], FunctionT]:
    """Give a command these flags in place of its `**` parameter, which gets their values by these keys."""

    def add(command: FunctionT) -> FunctionT:
        *own, _ = inspect.signature(command).parameters.values()
        parameters = own + [_parameter(key, flag) for key, flag in flags.items()]
        # Typer makes a command's flags from these two attributes.
        vars(command)["__signature__"] = inspect.Signature(parameters)
        command.__annotations__ = {each.name: each.annotation for each in parameters}
        return command

    return add


def _parameter(key: str, flag: Flag) -> inspect.Parameter:
    names = f"{flag.name}/--no-{flag.name.removeprefix('--')}" if flag.default is True else flag.name
    option = flag.form.make(names, help=flag.help + flag.form.hint)
    annotation = cast(Any, Annotated)[flag.form.type, option]
    return inspect.Parameter(key, inspect.Parameter.KEYWORD_ONLY, default=flag.default, annotation=annotation)


def flag_values(flags: Mapping[str, Flag], values: Mapping[str, Any]) -> dict[str, Any]:
    """Parse the values that a command got from `with_flags`, less any None. Raises `InvalidRequest`."""
    parsed = {}
    for key, value in values.items():
        if value is not None:
            parse = flags[key].form.parse
            parsed[key] = value if parse is None else parse(value, flags[key].name)
    return parsed


_JOB_FLAGS = {
    name: Flag(
        option.flag or f"--{name.replace('_', '-')}",
        flag_form(OPTION_TYPES[name]),
        option.default,
        option.help,
    )
    for name, option in OPTIONS.items()
    if option.has_flag
}


def with_job_flags(*, without: Iterable[str] = (), **defaults: object) -> Callable[[FunctionT], FunctionT]:
    """Give a command a flag for each job option, as `with_flags` does.

    Args:
        without: The options that make no sense for this command.
        **defaults: The defaults that differ for this command.
    """
    changed = {name: _JOB_FLAGS[name]._replace(default=value) for name, value in defaults.items()}
    return with_flags({name: flag for name, flag in (_JOB_FLAGS | changed).items() if name not in without})


def job_options(values: Mapping[str, Any]) -> JobOptions:
    """Turn the values of the flags from `with_job_flags` into a job's options. Raises `InvalidRequest`."""
    return cast(JobOptions, flag_values(_JOB_FLAGS, values))


def cluster_for(connection_file: Path | None) -> ClusterClient:
    """Return a client of the cluster that the file names, or with None an embedded cluster."""
    if connection_file is not None:
        client = connect(connection_file)
        client._on_waiting = complain
        return client
    from aioyarn.cli.embedded import embedded_cluster  # A client alone starts faster without it.

    return embedded_cluster()

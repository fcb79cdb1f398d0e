"""What to run in a container."""

import os
import shlex
from collections.abc import Iterable, Mapping, Sequence, Set
from enum import auto
from pathlib import PurePosixPath
from typing import Annotated

from msgspec import Meta
from msgspec.structs import force_setattr

from aioyarn.protocols.errors import InvalidRequest
from aioyarn.protocols.states import UpperEnum
from aioyarn.protocols.values import brief_repr
from aioyarn.protocols.wire import Record

MAX_COMMAND_CHARACTERS = 4 * 2**20
MAX_LOCAL_RESOURCES = 10_000
MAX_FILES = 100

Seconds = Annotated[float, Meta(gt=0, le=1e9)]
VariableName = Annotated[str, Meta(pattern=r"^[A-Z_][A-Z0-9_]{0,199}\Z")]
Word = str | bytes | os.PathLike[str]
Command = str | Sequence[Word]


class LocalResourceType(UpperEnum):
    """How a local resource is installed: copied, unpacked, or for a jar both, by its `pattern`."""

    FILE = auto()
    ARCHIVE = auto()
    PATTERN = auto()


class Visibility(UpperEnum):
    """Who shares a node's cached copy of a local resource: everyone, one user, or one application."""

    PUBLIC = auto()
    PRIVATE = auto()
    APPLICATION = auto()


class LocalResource(Record, frozen=True):
    """A file that the node copies or unpacks into its cache, and links into the container's directory.

    Attributes:
        url: An absolute path, which the client sends if the cluster has TLS, or a `file://` URL on the node.
        type: Whether the file is copied or unpacked.
        visibility: Who may share the cached copy.
        size: If given, the size in bytes that the source must have.
        timestamp: If given, the modification time that the source must have, in epoch milliseconds.
        pattern: The regular expression that picks the entries to unpack from a PATTERN jar.
    """

    url: str
    type: LocalResourceType = LocalResourceType.FILE
    visibility: Visibility = Visibility.APPLICATION
    size: int | None = None
    timestamp: int | None = None
    pattern: Annotated[str, Meta(max_length=1024)] | None = None


class RetryPolicy(UpperEnum):
    """After which failures a node relaunches a container's process."""

    NEVER_RETRY = auto()
    RETRY_ON_ALL_ERRORS = auto()
    RETRY_ON_SPECIFIC_ERROR_CODES = auto()


class RetryContext(Record, frozen=True):
    """When the node relaunches a container's failed process, in the same container.

    Attributes:
        policy: Which failures are retried.
        max_retries: How often. -1 is for ever.
        error_codes: The exit codes to retry, with RETRY_ON_SPECIFIC_ERROR_CODES.
        interval: The seconds to wait before a relaunch. It is never less than 1.
        failures_validity_interval: If given, failures older than this many seconds no longer count.
    """

    policy: RetryPolicy = RetryPolicy.NEVER_RETRY
    max_retries: Annotated[int, Meta(ge=-1, le=1_000_000)] = 0
    error_codes: Sequence[int] = ()
    interval: Annotated[float, Meta(ge=0, le=1e9)] = 1.0
    failures_validity_interval: Seconds | None = None


class LaunchContext(Record, frozen=True, gc=False):
    """What to run in a container, and with which environment and files.

    Attributes:
        command: The program and its arguments. With `shell` it is one string.
        env: Variables to add to the node's basic environment.
        shell: Whether to apply Hadoop's substitutions, such as `<LOG_DIR>`, and run the command with `bash
            -c`.
        local_resources: Files to link into the container's directory, by the name of the link.
        retry: When to relaunch the process if it fails. By default it is not.
        files: Secrets to write to private files there, each by the variable that will hold its path.

    Raises:
        InvalidRequest: The command or the environment is malformed, or too large.
    """

    command: str | Sequence[str] = ()
    env: Mapping[str, str] = {}
    shell: bool = False
    local_resources: Mapping[str, LocalResource] = {}
    retry: RetryContext | None = None
    files: Annotated[Mapping[VariableName, bytes], Meta(max_length=MAX_FILES)] = {}

    def __post_init__(self) -> None:
        if self.shell and isinstance(self.command, list | tuple):
            force_setattr(self, "command", " ".join(to_argv(self.command)))
        elif not (self.shell and isinstance(self.command, str)):
            force_setattr(self, "command", to_argv(self.command))
        if not (hasattr(self.env, "items") and hasattr(self.local_resources, "items")):
            field = "local_resources" if hasattr(self.env, "items") else "env"
            raise InvalidRequest(f"{field} must be a dict, not {type(getattr(self, field)).__name__}")
        _check_text([self.command] if isinstance(self.command, str) else self.command, self.env)
        if len(self.local_resources) > MAX_LOCAL_RESOURCES:
            raise InvalidRequest(f"A container may have at most {MAX_LOCAL_RESOURCES} local resources")
        for name in self.local_resources:
            if not isinstance(name, str) or not stays_inside(name) or not PurePosixPath(name).parts:
                raise InvalidRequest(
                    f"Local resource name {brief_repr(name)} is not a path inside the container"
                )

    def __repr__(self) -> str:
        # The environment often holds secrets, and a repr ends up in logs.
        return f"LaunchContext(command={self.command!r}, env=<{len(self.env)} variables>)"


def stays_inside(path: str) -> bool:
    """Whether a relative path cannot lead out of the folder that it starts from."""
    return not path.startswith("/") and ".." not in path.split("/") and "\0" not in path


def to_argv(command: Command) -> list[str]:
    """Return a command as a list of strings. Raises `InvalidRequest`."""
    if isinstance(command, str):
        raise InvalidRequest(
            f"The command {command[:200]!r} is one string: pass a list of arguments, or shell=True"
        )
    if isinstance(command, Mapping | Set):  # Iterating would give its keys, or its words in any order.
        raise InvalidRequest(f"A command is a list of strings or paths, not a {type(command).__name__}")
    try:
        return [word if type(word) is str else os.fsdecode(word) for word in command]
    except TypeError as error:
        raise InvalidRequest(f"A command is a list of strings or paths: {error}") from None


def describe_command(command: str | Sequence[str], limit: int = 200) -> str:
    """Return the start of a command as a shell would show it, for use as a job's name."""
    return (command if isinstance(command, str) else shlex.join(command[:limit]))[:limit]


def _check_text(words: Iterable[str], env: Mapping[str, str]) -> None:
    for name, value in env.items():
        if not isinstance(name, str) or not name or "=" in name:
            raise InvalidRequest(f"Invalid environment variable name {brief_repr(name)}")
        if not isinstance(value, str):
            raise InvalidRequest(f"Environment variable {name} must be a str, not {type(value).__name__}")
    text = " ".join((*words, *env, *env.values()))
    if "\0" in text:
        raise InvalidRequest("A command and its environment cannot hold a NUL character")
    if not text.isascii():
        try:
            text.encode(errors="surrogateescape")
        except UnicodeEncodeError as error:
            raise InvalidRequest(
                f"The character {text[error.start]!a} cannot be passed to a process"
            ) from None
    if len(text) > MAX_COMMAND_CHARACTERS:
        raise InvalidRequest(
            f"The command and its environment are {len(text)} characters, "
            f"over the limit of {MAX_COMMAND_CHARACTERS}"
        )

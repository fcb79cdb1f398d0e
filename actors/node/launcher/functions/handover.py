"""Gives a function's process the descriptors of its container, and takes the value when it has ended."""

import contextlib
import json
import os
import socket
from collections.abc import Mapping, Sequence

from aioyarn.actors.node.launcher.capture import size_of
from aioyarn.actors.node.launcher.spawning import Spawner
from aioyarn.protocols.functions import MAX_PICKLE_BYTES, THIS_PYTHON
from aioyarn.protocols.messages.launcher import VALUE_FILE, FunctionLaunch, Spawn
from aioyarn.protocols.output import INLINE_BYTES, Output


def send_message(link: socket.socket, message: Mapping[str, object], descriptors: Sequence[int]) -> None:
    """Send all that a process will get on this socket. Raises `OSError` rather than wait for room."""
    data = json.dumps(message).encode()
    link.setblocking(False)
    if socket.send_fds(link, [data], descriptors) < len(data):
        raise OSError("The function's sys.path and variables are too long")
    link.shutdown(socket.SHUT_WR)


class Handover:
    """For one container. `replies` is the pipe that a worker writes to, until someone takes it."""

    def __init__(self, spawner: Spawner, launch: FunctionLaunch) -> None:
        self.replies: int | None = None
        self._spawner = spawner
        self._launch = launch
        self._value_path = f"{launch.folder}/{VALUE_FILE}"

    def send(
        self, link: socket.socket, request: Spawn, env: Mapping[str, str], descriptors: list[int]
    ) -> None:
        """Send the variables to add, and `descriptors`: stdin, stdout, stderr, and any ruleset to apply."""
        launch, function = self._launch, self._launch.function
        if function.python != THIS_PYTHON:
            raise ValueError(
                f"The function was pickled by {function.python}, and this node runs {THIS_PYTHON}. "
                "Both must have the same minor version"
            )
        if function.is_worker and not request.streams_stdin:
            raise ValueError("A worker of an executor needs a streamed stdin")
        message = {
            "path": function.path,
            "env": env,
            "cwd": request.cwd,
            "imports_from_cwd": launch.shipped is not None,
            "preload": launch.preload,
            "is_worker": function.is_worker,
            "limit": MAX_PICKLE_BYTES,
        }
        with contextlib.ExitStack() as cleanup:
            cleanup.callback(os.close, call := self._open_call())
            cleanup.callback(os.close, value := self._open_value())
            send_message(link, message, [*descriptors[:3], call, value, *descriptors[3:]])

    def _open_call(self) -> int:
        if self._launch.call_path:
            return os.open(self._launch.call_path, os.O_RDONLY)
        return self._spawner.input_file(self._launch.function.call)

    def _open_value(self) -> int:
        if self._launch.function.is_worker:
            self.replies, write_end = os.pipe()
            return write_end
        return self._create_value_file()

    def _create_value_file(self) -> int:
        os.makedirs(self._launch.folder, 0o700, exist_ok=True)
        return os.open(self._value_path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)

    def abandon(self) -> None:
        """Close what is open for a process that could not be started. Its node removes the folder."""
        if self.replies is not None:
            os.close(self.replies)

    def take_value(self, replies: bytes) -> Output:
        """Describe the value, which for a worker is its last `replies`. A long one is left in its file."""
        try:
            if len(replies) > INLINE_BYTES:
                with open(self._create_value_file(), "wb") as file:
                    file.write(replies)
            elif replies:
                return Output(len(replies), replies)
            if (size := size_of(self._value_path)) > INLINE_BYTES:
                return Output(size)
            with open(self._value_path, "rb") as value:
                data = value.read(INLINE_BYTES)
            os.unlink(self._value_path)
        except OSError:
            return Output()
        with contextlib.suppress(OSError):  # It stays if the job has a folder of its own there.
            os.rmdir(self._launch.folder)
        return Output(len(data), data)

"""The records of a job whose command is a Python function.

The function and its arguments are one pickle, the *call*. What it returns or raises is another, the *value*.
To the resource manager, the nodes and the launcher both are only bytes. A short one travels in these records.
A long call is sent as one of the job's files, and a long value is the start of the bundle that the job
leaves.
"""

import sys
from typing import Annotated

from msgspec import Meta

from aioyarn.protocols.job_files import ByteCount
from aioyarn.protocols.output import INLINE_BYTES
from aioyarn.protocols.wire import Record

MAX_PICKLE_BYTES = 4 * 2**30  # Of a call, and of a value.
MAX_INLINE_CALL_BYTES = 2**16
MAX_IMPORTS = 100
MAX_IMPORT_PATHS = 1000
MAX_MODULE_NAME_CHARACTERS = 200

CALL_INPUT = (
    ".aioyarn-call"  # The name of a long call among the job's inputs. It is not put in the job's folder.
)
FUNCTION_COMMAND = (
    "python-function"  # Lists show this and the function's name, in place of a command's words.
)
# A pickled function holds bytecode, which only the same minor version of the same Python can run.
THIS_PYTHON = f"{sys.implementation.name} {sys.version_info.major}.{sys.version_info.minor}"

ModuleName = Annotated[str, Meta(max_length=MAX_MODULE_NAME_CHARACTERS, pattern=r"^\w+(\.\w+)*\Z")]
ModuleNames = Annotated[tuple[ModuleName, ...], Meta(max_length=MAX_IMPORTS)]
_Folder = Annotated[str, Meta(max_length=4096, pattern=r"^/[^\x00]*\Z")]


class Function(Record, frozen=True, gc=False):
    """A call, with what a node must know in order to start a process for it. This record is stored.

    Attributes:
        python: The caller's `THIS_PYTHON`.
        path: The folders on the caller's `sys.path` that hold its own code, and not its Python's.
        imports: Modules that the call is sure to import, and that a fork server may therefore load ahead.
        own_packages: The caller's own top-level modules that the call refers to. Only a call that refers to
            the same ones shares its fork server.
        call: The call, unless it is the input `CALL_INPUT`.
        is_worker: Whether this is a worker of an executor. The call is then its initializer, further calls
            come on its stdin, and their values are its replies. The job's `timeout` is for each call.
    """

    python: Annotated[str, Meta(max_length=100)]
    path: Annotated[tuple[_Folder, ...], Meta(max_length=MAX_IMPORT_PATHS)] = ()
    imports: ModuleNames = ()
    call: Annotated[bytes, Meta(max_length=MAX_INLINE_CALL_BYTES)] = b""
    is_worker: bool = False
    own_packages: ModuleNames = ()

    @property
    def size(self) -> int:
        """An estimate of the bytes that it holds."""
        return len(self.call) + sum(map(len, (*self.path, *self.imports, *self.own_packages)))


class FunctionValue(Record, frozen=True, gc=False):
    """What one process of a function has returned or raised. This record is stored.

    Attributes:
        size: Its bytes. It is 0 if the process has left none.
        inline: Those bytes, if they are few. Otherwise the bundle of the container's files begins with them.
        tenant: The user whose token submitted the function, or None if the cluster's did. Unpickling runs
            code of that user's choosing, so nobody else may do it.
    """

    size: ByteCount = 0
    inline: Annotated[bytes, Meta(max_length=INLINE_BYTES)] = b""
    tenant: str | None = None

    @property
    def is_inline(self) -> bool:
        return len(self.inline) == self.size

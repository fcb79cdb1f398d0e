"""`make test-envs`: builds a wheel, installs it in each of ENVIRONMENTS, and runs tests against it there.

The tests run from a copy of the checkout that lacks the package's source, so only the wheel can be imported.
Everything is made in a temporary folder. This file needs only the standard library.
"""

import argparse
import os
import pwd
import shutil
import subprocess
import sys
import tempfile
import time
import tomllib
from dataclasses import dataclass
from pathlib import Path

CHECKOUT = Path(__file__).parents[2]
SOURCE_FOLDERS = ("actors", "aioyarn", "protocols")
PROJECT = tomllib.loads((CHECKOUT / "pyproject.toml").read_text("utf-8"))["project"]
EXTRAS = PROJECT["optional-dependencies"]

TEST_TOOLS = (
    *("hypothesis", "pytest", "pytest-asyncio", "pytest-timeout", "pytest-xdist", "uvloop"),
    *("fastapi", "httpx", "protobuf", "psycopg[binary]"),  # The tenants' tests import these.
    "numpy",  # Fork servers must get it right.
)

# What `--short` runs.
SHORT_TESTS = (
    "tests/envs/installed.py",
    "tests/clients/test_jobs.py",
    "tests/actors/node/launcher/test_launcher.py",
    "tests/actors/runtime/test_sniffio.py",
    "tests/functions/test_fork_servers.py::test_each_module_is_imported_once",
    "tests/functions/test_calls.py::test_a_process_ends_as_an_interpreter_does",
)
JOB_AND_PROCESS_TESTS = (
    "tests/envs/installed.py",
    "tests/actors/node",
    "tests/actors/runtime",
    "tests/cli/test_commands.py",
    "tests/cli/test_output.py",
    "tests/cli/test_signals.py",
    "tests/system/test_good_guest.py",
    "tests/system/test_interruption.py",
    "tests/clients/test_jobs.py",
    "tests/clients/test_mapreduce.py",
    "tests/clients/test_mapreduce_input.py",
    "tests/clients/test_sweeps.py",
    "tests/functions",
    "tests/system/tenants",
    "tests/system/recovery/test_launcher_recovery.py",
    "tests/system/recovery/test_node_restart.py",
)
# These tests hook into each turn of asyncio's own loop, which uvloop does not allow.
NOT_STEPPING_THE_LOOP = "not (cancelled_at_any_turn or its_cancelled_caller_returns)"


def lowest_versions():
    """Every requirement that a user can install, pinned to its lower bound in pyproject.toml."""
    requirements = [*PROJECT["dependencies"], *EXTRAS["hadoop"], *EXTRAS["postgres"]]
    if unbounded := [requirement for requirement in requirements if ">=" not in requirement]:
        sys.exit(f"pyproject.toml gives no lower bound for {', '.join(unbounded)}")
    return tuple(requirement.replace(">=", "==") for requirement in requirements)


@dataclass(frozen=True)
class Environment:
    conda_python: str | None = None  # A version from conda-forge. None is the Python that runs this file.
    packages: tuple[str, ...] = TEST_TOOLS  # Installed beside the wheel.
    tests: tuple[str, ...] = JOB_AND_PROCESS_TESTS
    pytest_options: tuple[str, ...] = ()
    is_unprivileged: bool = False
    short_tests: tuple[str, ...] = SHORT_TESTS


# Between them they have every supported version of Python.
ENVIRONMENTS = {
    "newest": Environment(),
    # The whole quick suite, because the job tests never reach the web server, TLS or Hadoop's RPC.
    "lowest": Environment(
        "3.11",
        packages=(*lowest_versions(), *EXTRAS["test"]),
        tests=("tests",),
        # The old typer and fastapi use names that the newest click and opentelemetry have deprecated.
        pytest_options=(
            "-Wignore:'click.:DeprecationWarning",
            "-Wignore:The opentelemetry.:DeprecationWarning",
        ),
    ),
    # anyio behaves differently as soon as it can import sniffio.
    "sniffio-trio-uvloop": Environment(
        "3.12",
        packages=(*TEST_TOOLS, "sniffio", "trio"),
        pytest_options=("-p", "tests.envs.on_uvloop", "-k", NOT_STEPPING_THE_LOOP),
    ),
    "conda-3.11": Environment("3.11"),
    "conda-3.14": Environment("3.14"),
    # Not on root's own Python, which may lie in a folder that no other user can read.
    "unprivileged": Environment(
        "3.13", is_unprivileged=True, short_tests=(*SHORT_TESTS, "tests/system/tenants")
    ),
}


def run(*command, **options):
    subprocess.run([*map(str, command)], check=True, **options)


def pip(python, *arguments):
    quiet = {"PIP_DISABLE_PIP_VERSION_CHECK": "1", "PIP_ROOT_USER_ACTION": "ignore"}
    run(python, "-m", "pip", "--quiet", *arguments, env=os.environ | quiet)


def copy_checkout(target):
    """Copies what git does not ignore, so that no stale `build/` folder gets into the wheel."""
    listing = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    for name in subprocess.check_output(listing, cwd=CHECKOUT, text=True).split("\0")[:-1]:
        if os.path.lexists(CHECKOUT / name):
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(CHECKOUT / name, target / name, follow_symlinks=False)


def build_wheel(source, folder):
    run(sys.executable, "-m", "venv", folder)
    pip(folder / "bin/python", "wheel", "--no-deps", "--wheel-dir", folder, source)
    [wheel] = folder.glob("aioyarn-*.whl")
    return wheel


def install(environment, wheel, prefix):
    """Makes the environment in the folder `prefix`, and returns its Python."""
    if environment.conda_python:
        channel = ["--override-channels", "--channel", "conda-forge"]
        wanted = [f"python={environment.conda_python}", "pip"]
        run("micromamba", "create", "--quiet", "--yes", "--prefix", prefix, *channel, *wanted)
    else:
        run(sys.executable, "-m", "venv", prefix)
    python = prefix / "bin/python"
    pip(python, "install", wheel, *environment.packages)
    return python


def run_tests(environment, python, suite, home, arguments):
    """Runs pytest in the folder `suite`. `home` is a new folder for all that the tests write."""
    home.mkdir()
    user = {}
    if environment.is_unprivileged and os.geteuid() == 0:
        nobody = pwd.getpwnam("nobody")
        os.chown(home, nobody.pw_uid, nobody.pw_gid)
        user = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
    # PYTHONPATH could lead to the checkout, and the other two would name the wrong user.
    dropped = ("PYTHON", "USER", "LOGNAME")
    variables = {name: value for name, value in os.environ.items() if not name.startswith(dropped)}
    variables |= {
        "HOME": str(home),
        "TMPDIR": str(home),
        "HYPOTHESIS_STORAGE_DIRECTORY": str(home / "hypothesis"),
        "PATH": os.pathsep.join([str(python.parent), *os.get_exec_path()]),
    }
    options = ["--quiet", "--numprocesses", 3, "-m", "not slow", "-p", "no:cacheprovider"]
    options += ["--override-ini", "python_files=test_*.py installed.py"]
    command = [python, "-m", "pytest", *options, *environment.pytest_options, *arguments]
    run(*command, cwd=suite, env=variables, **user)


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m tests.envs", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"default: {', '.join(ENVIRONMENTS)}")
    parser.add_argument("--short", action="store_true", help="run only a few tests in each, as CI does")
    parser.add_argument("--source", help="what pip builds the wheel from; default: the working tree")
    arguments = parser.parse_args()
    arguments.names = list(dict.fromkeys(arguments.names or ENVIRONMENTS))
    for name in arguments.names:
        if name not in ENVIRONMENTS:
            parser.error(f"no environment is called {name!r}: choose from {', '.join(ENVIRONMENTS)}")
        if ENVIRONMENTS[name].conda_python and not shutil.which("micromamba"):
            parser.error(f"{name} gets its Python with micromamba, which is not on PATH")
    return arguments


def main():
    arguments = parse_arguments()
    os.umask(0o022)  # The unprivileged user must be able to read what is installed.
    outcomes = {}
    with tempfile.TemporaryDirectory(prefix="envs-") as temporary:
        scratch = Path(temporary)
        scratch.chmod(0o755)
        source, suite = scratch / "source", scratch / "suite"
        copy_checkout(source)
        shutil.copytree(source, suite, symlinks=True)
        for name in SOURCE_FOLDERS:
            shutil.rmtree(suite / name)
        wheel = build_wheel(arguments.source or source, scratch / "builder")

        for number, name in enumerate(arguments.names):
            print(f"\n== {name}", flush=True)
            environment, started = ENVIRONMENTS[name], time.monotonic()
            tests = environment.short_tests if arguments.short else environment.tests
            try:
                python = install(environment, wheel, scratch / name)
                # The home's name is short because the path of a Unix socket below it must be.
                run_tests(environment, python, suite, scratch / str(number), tests)
                outcomes[name] = "passed"
            except subprocess.CalledProcessError:
                outcomes[name] = "FAILED"
            print(f"== {name} {outcomes[name]} in {time.monotonic() - started:.0f} s", flush=True)

    if failed := [name for name, outcome in outcomes.items() if outcome != "passed"]:
        sys.exit(f"\nFailed: {', '.join(failed)}")


if __name__ == "__main__":
    main()

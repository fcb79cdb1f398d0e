"""`make test-kernels`: boots older kernels under qemu, and runs the tests of cgroup v2 and Landlock there.

The guest sees this machine's files read-only, and has no network. It is emulated, so it needs no privileges,
and nothing that it does to its cgroups reaches this machine's.
"""

import argparse
import compileall
import os
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.kernels import images

CHECKOUT = Path(__file__).parents[2]
CACHE = CHECKOUT / "build" / "kernels"
# Each version of Linux, with the Landlock ABI that it must turn out to have.
KERNELS = {"6.1": 2, "6.12": 6}
# Emulation is slow, so each kernel is tried only with its own ABI, and with few whole clusters.
TESTS = (
    "tests/kernels/cgroup_v2.py",
    "tests/functions/test_tenants.py::test_a_function_is_confined_as_a_command_is[memory-forked]",
    "tests/actors/node/launcher/confinement/test_kernel_rules.py",
    "tests/system/tenants/test_levels.py::test_no_tenant_reaches_the_clusters_files_or_another_job[False]",
    "tests/system/tenants/test_levels.py::test_a_pipeline_and_a_compiler_need_no_settings",
)
MAX_BOOT_SECONDS = 3600
PASSED = "The guest's tests have passed"


def guest_script(version, pytest_arguments):
    pytest = [sys.executable, "-m", "pytest", "-v", "--color=no", "--timeout=900", "-p", "no:cacheprovider"]
    # Emulation is slow, so only the plugins that the tests need are loaded.
    pytest += ["-p", "pytest_asyncio.plugin", "-p", "pytest_timeout", *pytest_arguments]
    return f"""
export PATH=/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin HOME=/var/tmp TMPDIR=/var/tmp LANG=C.UTF-8
export PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 AIOYARN_TEST_GUEST=1 AIOYARN_TEST_LANDLOCK_ABI={KERNELS[version]}
uname -sr
cd {shlex.quote(str(CHECKOUT))} && {shlex.join(pytest)} && echo {shlex.quote(PASSED)}
"""


def boot(version, pytest_arguments):
    """Run the tests on one kernel, showing its console. Return whether they passed."""
    tools, kernel = images.fetch_tools(CACHE), images.fetch_kernel(CACHE, version)
    libraries = tools / "usr/lib/x86_64-linux-gnu"
    environment = {
        **os.environ,
        "LD_LIBRARY_PATH": f"{libraries}:{tools}/lib/x86_64-linux-gnu",
        "QEMU_MODULE_DIR": f"{libraries}/qemu",
    }
    with tempfile.TemporaryDirectory() as scratch:
        ram_disk = images.build_ram_disk(
            tools, kernel, guest_script(version, pytest_arguments), Path(scratch)
        )
        command = [
            *("timeout", "--foreground", str(MAX_BOOT_SECONDS), tools / "usr/bin/qemu-system-x86_64"),
            *("-L", tools / "usr/share/qemu", "-L", tools / "usr/share/seabios"),
            *("-nodefaults", "-no-user-config", "-no-reboot", "-nic", "none", "-display", "none"),
            *("-accel", "tcg", "-cpu", "Nehalem", "-smp", "1", "-m", "2G", "-serial", "stdio"),
            *("-virtfs", "local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap"),
            *("-kernel", next(kernel.glob("boot/vmlinuz-*")), "-initrd", ram_disk),
            *("-append", "console=ttyS0 loglevel=1 panic=-1 mitigations=off"),
        ]
        has_passed = False
        with subprocess.Popen(
            command, env=environment, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE
        ) as qemu:
            for raw_line in qemu.stdout:
                line = raw_line.decode(errors="replace").rstrip()
                has_passed = has_passed or line == PASSED
                print(line, flush=True)
    return has_passed


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.kernels", description=__doc__)
    parser.add_argument("--kernel", choices=KERNELS, action="append", help="default: all")
    parser.epilog = "Any other arguments go to pytest, in place of the usual tests."
    given, pytest_arguments = parser.parse_known_args()
    for folder in ("actors", "aioyarn", "protocols"):  # The guest cannot save what it compiles.
        compileall.compile_dir(CHECKOUT / folder, quiet=1)
    verdicts = []
    for version in given.kernel or KERNELS:
        started = time.monotonic()
        verdict = "passed" if boot(version, pytest_arguments or TESTS) else "FAILED"
        verdicts.append(f"Linux {version}: {verdict} in {time.monotonic() - started:.0f} s")
    print(*verdicts, sep="\n")
    return any("FAILED" in verdict for verdict in verdicts)


if __name__ == "__main__":
    sys.exit(main())

"""Measures aioyarn beside bare asyncio, Dask and Ray. Writes results.md, results.json and chart.svg."""

import argparse
import math
import sys
from collections.abc import Callable
from pathlib import Path

import msgspec

from bench import (
    actors,
    engine,
    files,
    functions,
    many_tenants,
    mapreduce,
    network,
    processes,
    restart,
    reuse,
    simulate,
    spawned,
    startup,
    tenants,
    waiting,
    web,
)
from bench.chart import chart
from bench.interpreters import compile_checkout
from bench.parts import Options, Part
from bench.results import Results, run
from bench.table import table, verdicts

PARTS: dict[str, Callable[[Options], Part]] = {
    "processes": processes.rates,
    "functions": functions.part,
    "startup": startup.part,
    "spawned": spawned.part,
    "lag": processes.lag,
    "reuse": reuse.part,
    "sweep": processes.long_sweep,
    "tenants": tenants.part,
    "files": files.part,
    "engine": engine.part,
    "actors": actors.part,
    "waiting": waiting.part,
    "restart": restart.part,
    "many-tenants": many_tenants.part,
    "simulate": simulate.part,
    "mapreduce": mapreduce.part,
    "http": web.part,
}


def parse() -> tuple[argparse.Namespace, Results]:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    add = parser.add_argument
    add("--only", choices=PARTS, nargs="+", action="extend", metavar="PART", help=", ".join(PARTS))
    add("--rounds", type=int, help="default: each part's own")
    add("--scale", type=float, default=1, help="multiplies every size; targets are judged only at 1")
    add("--trace", type=Path, help="the first 10,000 jobs of the NASA iPSC trace, for `simulate`")
    add("--no-peers", action="store_true", help="leave out Dask and Ray")
    add("--output", type=Path, default=Path("bench-results"), metavar="FOLDER", help="default: %(default)s")
    add("--keep", action="store_true", help="keep the folder's results for the parts that are not run now")
    given = parser.parse_args()
    if not 0 < given.scale < math.inf or (given.rounds is not None and given.rounds < 1):
        parser.error("--scale must be above 0, and --rounds at least 1")
    if given.trace is not None and not given.trace.is_file():
        parser.error(f"--trace: there is no file {given.trace}")
    try:
        given.output.mkdir(parents=True, exist_ok=True)
        if given.keep:
            return given, msgspec.json.decode((given.output / "results.json").read_bytes(), type=Results)
    except (OSError, msgspec.DecodeError) as error:
        parser.error(f"cannot use the folder {given.output}: {error}")
    return given, Results()


def write(results: Results, folder: Path) -> None:
    (folder / "results.json").write_bytes(msgspec.json.format(msgspec.json.encode(results)))
    (folder / "results.md").write_text("\n".join(table(*each) for each in results.parts.items()), "utf-8")
    if (picture := chart(results)) is None:
        (folder / "chart.svg").unlink(missing_ok=True)
    else:
        (folder / "chart.svg").write_text(picture, "utf-8")


def main() -> int:
    """Return the exit code: 1 if a trial broke. A missed target is a result, and not a failure."""
    given, results = parse()
    without_peers = "--no-peers was given" if given.no_peers else network.isolate()
    options = Options(given.scale, given.trace and given.trace.resolve(), without_peers)
    names = list(dict.fromkeys(given.only or PARTS))
    compile_checkout()
    for name in names:
        print(name, file=sys.stderr)
        part = PARTS[name](options)
        results.parts[name] = run(part, given.scale, given.rounds or part.rounds)
        print(table(name, results.parts[name]), flush=True)
        write(results, given.output)  # Saved after each part, so that an interruption loses little.
    print(verdicts(list(results.parts.values())), f"The results are in {given.output}.")
    return any(results.parts[name].failed for name in names)


if __name__ == "__main__":
    sys.exit(main())

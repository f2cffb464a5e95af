"""`python -m benchmarks [NAME ...]`. With no names it runs all. A whole group rewrites its table."""

import compileall
import os
import platform
import resource
import statistics
import tempfile
from pathlib import Path

import click
import psutil

import coordkit
from benchmarks import clients, cloud, contention, interfaces, jobs, report, rivals, scale, server
from benchmarks.harness import Bench

DOCS = Path(__file__).parent.parent / "docs"
# In this order the JVMs are warmed once.
GROUPS = {
    "rivals": rivals,
    "jobs": jobs,
    "clients": clients,
    "interfaces": interfaces,
    "contention": contention,
    "server": server,
    "cloud": cloud,
    "scale": scale,
}
CHARTED = ("clients", "server")


@click.command(help=__doc__)
@click.argument("names", nargs=-1)
@click.option("--seconds", default=1.5, show_default=True, help="The length of one sample.")
@click.option("--rounds", default=5, show_default=True, help="Samples for each median.")
@click.option("--warm", default=60.0, show_default=True, help="Seconds of load for the JVMs beforehand.")
@click.option("--directory", type=click.Path(exists=True), help="On the disk to measure. [default: temp]")
def main(names, seconds, rounds, warm, directory):
    known = [*GROUPS, *(run.__name__ for group in GROUPS.values() for run in group.BENCHMARKS)]
    if unknown := set(names) - set(known):
        raise click.UsageError(f"there is no {', '.join(sorted(unknown))}; choose from {', '.join(known)}")
    compileall.compile_dir(Path(coordkit.__file__).parent, quiet=1)  # as installing a wheel does
    hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard_limit, 20_000), hard_limit))
    with tempfile.TemporaryDirectory(dir=directory) as scratch:
        bench = Bench(seconds, rounds, warm, Path(scratch))
        with bench.stack:
            for group, module in GROUPS.items():
                whole, rows = not names or group in names, []
                bench.steals.clear()
                for run in module.BENCHMARKS:
                    for row in run(bench) if whole or run.__name__ in names else ():
                        rows.append(row)
                        click.echo(" | ".join(report.line(row)))
                if whole:
                    write_docs(group, rows, bench)


def write_docs(group, rows, bench):
    settings = (
        f"{platform.system()} on {platform.machine()}, {os.cpu_count()} cores, "
        f"{psutil.virtual_memory().total / 2**30:.0f} GiB, Python {platform.python_version()}; "
        f"`--rounds {bench.rounds} --seconds {bench.seconds:g} --warm {bench.warm_seconds:g}`. "
        f"Steal: {statistics.mean(bench.steals):.1%}."
    )
    path = DOCS / "performance.md"
    page = report.replace_block(path.read_text(), group, f"{report.table(rows)}\n{settings}\n")
    path.write_text(page)
    bars = [bar for name in CHARTED for bar in report.ratios(page, name)]
    (DOCS / "performance.svg").write_text(report.chart(bars))


if __name__ == "__main__":
    main()

"""`python -m benchmarks [NAME ...]`. With no names it runs all, and rewrites the figures in the docs."""

import compileall
import os
import platform
import resource
import tempfile
from pathlib import Path

import click
import psutil

import coordkit
from benchmarks import clients, interfaces, report, scale, server
from benchmarks.harness import Bench

DOCS = Path(__file__).parent.parent / "docs"
# In this order the JVMs are warmed once.
GROUPS = {"clients": clients, "interfaces": interfaces, "server": server, "scale": scale}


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
    results = {group: [] for group in GROUPS}
    with tempfile.TemporaryDirectory(dir=directory) as scratch:
        bench = Bench(seconds, rounds, warm, Path(scratch))
        with bench.stack:
            for group, module in GROUPS.items():
                for run in module.BENCHMARKS:
                    for row in run(bench) if not names or {group, run.__name__} & set(names) else ():
                        results[group].append(row)
                        click.echo(" | ".join(report.line(row)))
    if not names:
        write_docs(results, bench)


def write_docs(results, bench):
    path = DOCS / "performance.md"
    page = path.read_text()
    for group, rows in results.items():
        page = report.replace_block(page, group, report.table(rows))
    machine = (
        f"{platform.system()} on {platform.machine()}, {os.cpu_count()} cores, "
        f"{psutil.virtual_memory().total / 2**30:.0f} GiB, Python {platform.python_version()}. "
        f"Medians of {bench.rounds} samples of {bench.seconds:g} s; "
        f"JVMs warmed for {bench.warm_seconds:g} s.\n"
    )
    path.write_text(report.replace_block(page, "machine", machine))
    (DOCS / "performance.svg").write_text(report.chart(results["clients"] + results["server"]))


if __name__ == "__main__":
    main()

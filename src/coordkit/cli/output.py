"""What commands print. Names and data come from anyone, so they are escaped on the way to a terminal."""

import base64
import contextlib
import datetime
import io
import json
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import click

from coordkit.base.printable import printable

format_option = click.option(
    "--format",
    "output_format",
    type=click.Choice(["table", "mermaid"]),
    default="table",
    show_default=True,
    help="The trace as a terminal table, or as the source of a Mermaid sequence diagram.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def use_utf8() -> None:
    """For pipes and files, which Windows would give a code page. What a terminal lacks is escaped."""
    for stream in sys.stdout, sys.stderr:
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding=None if stream.isatty() else "utf-8", errors="backslashreplace")


def format_time(milliseconds: int) -> str:
    return f"{datetime.datetime.fromtimestamp(milliseconds // 1000, datetime.UTC):%Y-%m-%dT%H:%M:%SZ}"


def format_session(session_id: int) -> str:
    return hex(session_id % 2**64)


def echo_json(value: Any) -> None:
    """One line of ASCII."""
    click.echo(json.dumps(value))


def data_fields(data: bytes | None) -> dict[str, str | None]:
    """Bytes for JSON: as `data` if they are null or UTF-8, and otherwise as `data_base64`."""
    try:
        return {"data": None if data is None else data.decode()}
    except UnicodeDecodeError:
        return {"data_base64": base64.b64encode(data or b"").decode()}


def echo_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Plain aligned columns, never wrapped or cut, so that grep and awk can read them."""
    cells = [[printable(str(cell)) for cell in row] for row in (headings, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    click.echo("\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells))


@contextlib.contextmanager
def progress(label: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
    """A bar on standard error, if that is a terminal. Call the result with each amount done."""
    if not sys.stderr.isatty():
        yield lambda _amount: None
        return
    from rich import progress as bars
    from rich.console import Console

    columns = (
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.MofNCompleteColumn(),
        bars.TimeElapsedColumn(),
    )
    with bars.Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(printable(label), total=total)
        yield lambda amount: bar.advance(task, amount)

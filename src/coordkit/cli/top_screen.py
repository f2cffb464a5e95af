"""Draws `coordkit top` with rich. Every cell is a `Text`, so that no name is read as markup."""

from collections.abc import Iterator

from rich.console import Console, ConsoleOptions, RenderableType
from rich.table import Table
from rich.text import Text

from coordkit.base.printable import printable
from coordkit.cli.output import format_time
from coordkit.cli.top_view import Alarming, Section

_GAP = 2
_AROUND_ROWS = 3  # a blank line, the title and the headings


class Screen:
    """It fits the terminal's size at the time of drawing."""

    def __init__(self, path: str, time: float, sections: list[Section], problem: str = "") -> None:
        self._path, self._time, self._sections, self._problem = path, time, sections, problem

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> Iterator[RenderableType]:
        aside = f"{format_time(int(1000 * self._time))}  Ctrl-C quits"
        head = [
            Text.assemble(
                (printable(f"coordkit top {self._path}"), "bold"), "  ", (aside, "dim"), no_wrap=True
            )
        ]
        if self._problem:
            head += Text(printable(self._problem), "bold red").wrap(console, options.max_width)
        yield from head
        around = len(head) + sum(_AROUND_ROWS - (not section.rows) for section in self._sections)
        room = _shares([len(section.rows) for section in self._sections], options.size.height - around)
        for section, count in zip(self._sections, room, strict=True):
            left_out = len(section.rows) - count
            note = f"  {left_out:,} more: pipe it, or name a path" if left_out else "" if count else "  none"
            yield Text()
            yield Text.assemble((section.title, "bold cyan"), (note, "dim"), no_wrap=True)
            if section.rows:
                yield _table(section.headings, section.rows[:count], options.max_width)


def _shares(wanted: list[int], room: int) -> list[int]:
    """The small get what they want, and the large share the rest."""
    given = list(wanted)
    for rank, index in enumerate(sorted(range(len(wanted)), key=wanted.__getitem__)):
        given[index] = min(wanted[index], max(1, room // (len(wanted) - rank)))
        room -= given[index]
    return given


def _table(headings: list[str], rows: list[list[str]], width: int) -> Table:
    cells = [
        [Text(printable(cell[:width]), "bold red" if isinstance(cell, Alarming) else "") for cell in row]
        for row in rows
    ]
    wanted = [max([len(name), *(row[i].cell_len for row in cells)]) for i, name in enumerate(headings)]
    if headings[-1] == "TOKEN" and sum(wanted) + _GAP * len(wanted) > width:  # half a token is of no use
        return _table(headings[:-1], [row[:-1] for row in rows], width)
    table = Table(box=None, padding=(0, _GAP, 0, 0), pad_edge=False, header_style="dim")
    for name, share in zip(headings, _shares(wanted, width - _GAP * len(headings)), strict=True):
        table.add_column(name, no_wrap=True, overflow="ellipsis", max_width=share)
    for row in cells:
        table.add_row(*row)
    return table

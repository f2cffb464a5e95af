"""Results as Markdown tables and an SVG chart."""

import math
import re
from html import escape


def figure(value, unit):
    digits = max(0, 2 - math.floor(math.log10(value))) if value > 0 else 0
    text = f"{round(value, 2 - math.floor(math.log10(value))) if value > 0 else 0:,.{min(digits, 3)}f}"
    return f"{text} {unit}"


def _verdict(row):
    return (
        ""
        if row.target is None
        else f"{row.target:g}x, " + ("met" if row.ratio >= row.target else "**missed**")
    )


def line(row):
    cells = [row.name, figure(row.ours, row.unit)]
    if row.peer is not None:
        ratio = f"{math.floor(row.ratio * 10) / 10:.1f}x"  # rounded down, so that a miss never looks met
        cells += [f"{row.peer_name} {figure(row.peer, row.unit)}", ratio, _verdict(row)]
    return cells


def table(rows):
    width = max(len(line(row)) for row in rows)
    if all(row.target is None for row in rows):
        width = min(width, 4)
    heading = ["Benchmark", "coordkit", "Peer", "Ratio", "Target"]
    body = [heading, ["---"] * width, *([*line(row), "", "", ""] for row in rows)]
    return "".join(f"| {' | '.join(cells[:width])} |\n" for cells in body)


def replace_block(page, name, content):
    """Put `content` between the page's `<!-- name -->` and `<!-- end -->`."""
    pattern = re.compile(rf"(<!-- {name} -->\n).*?(<!-- end -->)", re.DOTALL)
    page, found = pattern.subn(lambda match: match[1] + content + match[2], page)
    assert found == 1, f"the page has no block named {name}"
    return page


def chart(rows):
    """Each ratio as a bar from 1x on a log scale, with a tick at its target."""
    left, width, height = 400, 440, 22
    low, high = 0.5, max(128, *(row.ratio for row in rows if math.isfinite(row.ratio)))

    def x(ratio):
        return round(left + width * math.log(min(max(ratio, low), high) / low) / math.log(high / low), 1)

    bottom = 50 + height * len(rows)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 920 {bottom + 30}" '
        'font-family="sans-serif" font-size="12">',
        '<rect width="100%" height="100%" fill="white"/>',
        '<text x="450" y="24" text-anchor="middle" font-size="14">'
        "Times better than the peer (the tick is the target; orange misses it)</text>",
    ]
    for mark in (1, 2, 5, 10, 20, 50, 100):
        parts.append(f'<path d="M{x(mark)} 44V{bottom}" stroke="{"#555" if mark == 1 else "#ddd"}"/>')
        parts.append(f'<text x="{x(mark)}" y="{bottom + 16}" text-anchor="middle">{mark}x</text>')
    for index, row in enumerate(rows):
        y = 50 + height * index
        start, end = sorted([x(1), x(row.ratio)])
        colour = "#2b7bba" if row.ratio >= row.target else "#e08214"
        parts += [
            f'<text x="{left - 8}" y="{y + 12}" text-anchor="end">{escape(row.name)}</text>',
            f'<rect x="{start}" y="{y}" width="{end - start:.1f}" height="15" fill="{colour}"/>',
            f'<path d="M{x(row.target)} {y - 2}v19" stroke="black" stroke-width="2"/>',
            f'<text x="{max(end, x(row.target)) + 6}" y="{y + 12}">{line(row)[3]}</text>',
        ]
    return "\n".join([*parts, "</svg>\n"])

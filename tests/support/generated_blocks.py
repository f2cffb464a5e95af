"""Blocks in the docs that hold a command's output.

Such a block is a fenced block, one blank line below a line that reads: Output of `coordkit ARGUMENTS`:
To fill them in afresh: python -m tests.support.generated_blocks docs/algorithms.md
"""

import re
import shlex
import sys
from pathlib import Path

from click.testing import CliRunner

from coordkit.cli import main

BLOCK = re.compile(
    r"^(?P<head>Output of `coordkit (?P<arguments>[^`\n]+)`:\n\n```\w*\n)(?P<output>.*?)^```$",
    re.MULTILINE | re.DOTALL,
)


def fresh_output(arguments):
    terminal = {"COLUMNS": "110", "FORCE_COLOR": None, "TTY_COMPATIBLE": None}
    result = CliRunner().invoke(main, shlex.split(arguments), env=terminal, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return "".join(line.rstrip() + "\n" for line in result.stdout.splitlines())


def regenerate(page):
    text = page.read_text(encoding="utf-8")
    text = BLOCK.sub(lambda block: block["head"] + fresh_output(block["arguments"]) + "```", text)
    page.write_text(text, encoding="utf-8")


if __name__ == "__main__":
    for name in sys.argv[1:]:
        regenerate(Path(name))

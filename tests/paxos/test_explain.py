"""`coordkit explain`, and the page made from it."""

import re
from pathlib import Path

import pytest
from click.testing import CliRunner

from coordkit.cli import main
from tests.support.generated_blocks import BLOCK, fresh_output

DOCS = Path(__file__).parents[2] / "docs"
PAGE = "".join((DOCS / name).read_text(encoding="utf-8") for name in ("algorithms.md", "paxos.md"))
BLOCKS = list(BLOCK.finditer(PAGE))


@pytest.mark.parametrize("block", BLOCKS, ids=lambda block: block["arguments"])
def test_a_generated_block_is_fresh(block):
    hint = "run: python -m tests.support.generated_blocks docs/algorithms.md, or docs/paxos.md"
    assert block["output"] == fresh_output(block["arguments"]), hint


def test_every_diagram_is_generated():
    assert len(BLOCKS) == PAGE.count("Output of `") > 0
    assert "```mermaid" not in BLOCK.sub("", PAGE)


def test_the_example_runs():
    [example] = [code for code in re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL) if "paxos" in code]
    names = {}
    exec(example, names)
    assert names["proposer"].chosen == {0: "red"}


@pytest.mark.parametrize("output_format", ["table", "mermaid"])
@pytest.mark.parametrize(
    ("arguments", "outcome"),
    [
        ("basic-paxos --acceptors 9", "learns red"),
        ("basic-paxos --failover --acceptors 4", "learns red"),
        ("multi-paxos", "learns slot 1 = blue"),
        ("multi-paxos --failover --acceptors 5", "learns slot 0 = no-op"),
        ("fast-paxos", "learns red"),
        ("fast-paxos --collision --acceptors 4", "Accept(1.P1, red)"),
        ("livelock --no-backoff", "knows of no chosen value"),
        ("livelock --backoff", "learns blue"),
    ],
)
def test_each_topic_shows_its_outcome(arguments, outcome, output_format):
    output = fresh_output(f"explain {arguments} --format {output_format}")
    assert outcome in output
    assert output.startswith("sequenceDiagram") == (output_format == "mermaid")


@pytest.mark.parametrize("milliseconds", ["0", "nan", "1000000"])
def test_a_duel_of_unreasonable_length_is_refused(milliseconds):
    result = CliRunner().invoke(main, ["explain", "livelock", "--milliseconds", milliseconds])
    assert result.exit_code == 2
    assert "Invalid value for '--milliseconds'" in result.output

"""The ZAB topics of `coordkit explain`."""

import pytest
from click.testing import CliRunner

from coordkit.cli import main
from tests.support.generated_blocks import fresh_output


@pytest.mark.parametrize("output_format", ["table", "mermaid"])
@pytest.mark.parametrize(
    ("arguments", "outcome"),
    [
        ("election", "elected by [1, 2, 3]"),
        ("election --start 5,1,2", "elected by [1, 2, 5]"),
        ("election --start 1", "elected by [1]"),
        ("election --start 3,1 --history 1=2.3 --history 3=1.900000", "leader 1, synced by TRUNC"),
        ("election --start 2,1 --history 1=1.7 --history 2=1.4", "leader 1, synced by DIFF"),
        ("election --start 1,2 --voters 3 --history 1=1.7", "may lack acknowledged writes"),
        ("election --start 1,2 --messages", "Status(epoch 0, last 0.0, votes for M2)"),
        ("zab-write --voters 9 --via leader", "Commit(1.4)"),
        ("zab-failover --voters 5", "leader 4, synced by TRUNC"),
        ("zab-failover --planned", "leader 3 handed over"),
    ],
)
def test_each_topic_shows_its_outcome(arguments, outcome, output_format):
    assert outcome in fresh_output(f"explain {arguments} --format {output_format}")


def test_a_minority_elects_nobody():
    assert "LEADING" not in fresh_output("explain election --start 1,2 --voters 4")


@pytest.mark.parametrize(
    "arguments",
    [
        "--start 1,1",
        "--start 0",
        "--start 1,,2",
        "--start 10",
        "--voters 3",
        "--history 1=0.1",
        "--history 1",
    ],
)
def test_a_bad_election_is_refused(arguments):
    assert CliRunner().invoke(main, ["explain", "election", *arguments.split()]).exit_code == 2

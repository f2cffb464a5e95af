"""docs/guarantees.md, docs/evidence.md and CONTRIBUTING.md must stay true to the tests that they cite."""

import re
from pathlib import Path

from tests.testing.test_planted_bugs import BUGS

ROOT = Path(__file__).parents[2]
PAGES = ("docs/guarantees.md", "docs/evidence.md", "CONTRIBUTING.md")
PAGE = "".join((ROOT / name).read_text("utf-8") for name in PAGES)


def test_every_rule_has_a_scenario():
    tests = "".join(path.read_text(encoding="utf-8") for path in ROOT.glob("tests/*/test_*.py"))
    tested = {int(number) for number in re.findall(r"def test_rule_(\d\d)_", tests)}
    assert {int(number) for number in re.findall(r"^\| (\d+) \|", PAGE, re.MULTILINE)} == tested


def test_the_planted_bugs_are_counted_right():
    assert f"| {len(BUGS)} planted bugs" in PAGE


def test_the_cited_tests_exist():
    paths = re.findall(r"tests/[\w/.]+", PAGE.replace("tests/admin/format_3", ""))  # the next sample
    assert paths
    assert [path for path in paths if not (ROOT / path).exists()] == []

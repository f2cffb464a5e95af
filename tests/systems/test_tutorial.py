"""The tutorial's programs, saved and run as a reader would. `make test-windows` runs this under Wine."""

import subprocess
import sys

import pytest

from tests.examples.test_manual import EXAMPLES


@pytest.mark.slow
def test_the_tutorials_programs_print_what_it_shows(tmp_path):
    def python(*arguments):
        return subprocess.check_output([sys.executable, *arguments], cwd=tmp_path, text=True, timeout=170)

    examples = [example for example in EXAMPLES if example.page == "tutorial.md"]
    assert len(examples) >= 5
    for number, example in enumerate(examples):
        (tmp_path / (name := f"program_{number}.py")).write_text(example.code, encoding="utf-8")
        if example.is_test:
            assert "1 passed" in python("-m", "pytest", "-q", "-p", "no:cacheprovider", name)
        else:
            assert python(name) == example.output
    assert python("-m", "coordkit", "get", "--dir", "data", "/app/greeting").strip() == "hello"

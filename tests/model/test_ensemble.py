"""Within these bounds, nobody who lacks a committed entry can be elected, or answer a sync."""

import pytest

from tests.model.spin import SEARCHES, is_exhaustive_and_clean, search

pytestmark = [pytest.mark.slow, pytest.mark.model, pytest.mark.timeout(300)]


@pytest.mark.parametrize("name", SEARCHES)
def test_no_committed_entry_is_lost(tmp_path, name):
    report = search(tmp_path, "ensemble.pml", SEARCHES[name])
    assert is_exhaustive_and_clean(report), report


def test_without_its_confirmation_a_deposed_leader_answers_a_sync(tmp_path):
    report = search(tmp_path, "ensemble.pml", SEARCHES["three"] | {"CONFIRMS": 0}, flags=("-O0",))
    assert "answers a sync without entry" in report, report

"""Within these bounds, nobody who lacks a committed entry can be elected."""

import pytest

from tests.model.spin import SEARCHES, is_exhaustive_and_clean, search

pytestmark = [pytest.mark.slow, pytest.mark.model, pytest.mark.timeout(300)]


@pytest.mark.parametrize("name", SEARCHES)
def test_no_committed_entry_is_lost(tmp_path, name):
    report = search(tmp_path, "ensemble.pml", SEARCHES[name])
    assert is_exhaustive_and_clean(report), report

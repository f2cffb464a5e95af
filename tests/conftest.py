import sys

import pytest

from tests.support import posix

pytest.register_assert_rewrite("tests.compat.differential", "tests.compat.raw")

SLOW_TEST_SECONDS = 180  # several need half a minute of CPU, and may have to share a core


def pytest_pycollect_makemodule(module_path, parent):
    return posix.Module.from_parent(parent, path=module_path) if sys.platform == "win32" else None


def pytest_collection_modifyitems(config, items):
    for item in items:
        if sys.platform == "win32" and posix.needs_posix(item.function):
            item.add_marker(pytest.mark.skip(reason=posix.REASON))
        if item.get_closest_marker("slow") and not (
            item.get_closest_marker("timeout") or config.option.timeout
        ):
            item.add_marker(pytest.mark.timeout(SLOW_TEST_SECONDS))

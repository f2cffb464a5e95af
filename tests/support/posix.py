"""Which tests need a POSIX system, and so are skipped on Windows. Their own source says so."""

import functools
import inspect
import os
import re

import pytest

REASON = "it needs a POSIX system"

_MODULES = "fcntl|pty|pwd|resource|termios"
_SIGNALS = "KILL|STOP|CONT|HUP|QUIT|ALRM|CHLD|TSTP|USR1"
_NAMES = rf"\bSIG({_SIGNALS})\b|\bos\.(fork|gete?uid|getsid|killpg|mkfifo|chown)\b"
_AT_IMPORT = re.compile(rf"^import ({_MODULES})$|^(@|pytestmark).*({_NAMES})", re.M)
_IN_A_TEST = re.compile(
    "|".join(
        [
            _NAMES,
            r'\["true"|"(sh|echo|touch|sleep|cat|fork|forkserver|gunicorn)"|/proc/|/dev/',
            r"st_mode|chmod|symlink",
            r"pass_fds|preexec_fn|process_group|start_new_session",
            r"send_signal|os\.kill\(|\.terminate\(",  # there, a signal from outside only kills
        ]
    )
)


class Module(pytest.Module):
    def collect(self):
        if _AT_IMPORT.search(self.path.read_text(encoding="utf-8")):
            pytest.skip(REASON, allow_module_level=True)
        return super().collect()


@functools.cache
def needs_posix(function):
    """It looks at the test, and at the helpers and programs of its module that it names."""
    function = inspect.unwrap(function)
    sources = [inspect.getsource(function)]
    for name in set(re.findall(r"\w+", sources[0])):
        value = function.__globals__.get(name)
        if isinstance(value, str | list):
            sources.append(str(value).replace("'", '"'))
        elif inspect.isfunction(value) and value.__module__ == function.__module__:
            sources.append(inspect.getsource(value))
    return any(map(_IN_A_TEST.search, sources))


def skip_elsewhere():
    """For a shared helper, which the test's source does not show."""
    if os.name != "posix":
        pytest.skip(REASON)

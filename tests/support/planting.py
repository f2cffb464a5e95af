"""Plants a bug in the product from a test, by editing the source of one function in memory."""

import inspect
import textwrap
from typing import NamedTuple


class Edit(NamedTuple):
    function: object
    old: str
    new: str


def plant(monkeypatch, *edits):
    """The code object is swapped, so tables that hold the function see the bug too."""
    sources = {edit.function: textwrap.dedent(inspect.getsource(edit.function)) for edit in edits}
    for function, old, new in edits:
        source = sources[function]
        assert old in source, f"{function.__qualname__} no longer contains {old!r}"
        sources[function] = source.replace(old, new)
        module = compile(sources[function], f"<planted in {function.__qualname__}>", "exec")
        [code] = [
            constant
            for constant in module.co_consts
            if inspect.iscode(constant) and constant.co_name == function.__name__
        ]
        monkeypatch.setattr(function, "__code__", code)

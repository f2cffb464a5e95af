"""Whether an attacher's coordkit is the one that the member runs, wherever and whenever it was installed."""

import hashlib
import os
from collections.abc import Iterable
from pathlib import Path

from coordkit.embed.attach.choice import Attacher

_OWN_PACKAGE = Path(__file__).parents[2]


def _content(package: Path) -> bytes | None:
    """None where there are no sources to read, as in an archive, a frozen program or another container."""
    try:
        sources = {path.relative_to(package).as_posix(): path.read_bytes() for path in package.rglob("*.py")}
    except OSError:
        return None
    digest = hashlib.sha256()
    for name in sorted(sources):
        digest.update(b"%a %d %b" % (name, len(sources[name]), sources[name]))
    return digest.digest() if sources else None


class RunningLibrary:
    """A release's numbers tell most libraries apart. Within a release, the sources do."""

    def __init__(self, started_as: list[int], living: Iterable[Attacher]) -> None:
        self._release = started_as[:3]
        self._contents: dict[tuple[object, ...], bytes | None] = {}
        self._own = _content(_OWN_PACKAGE)
        # It may stand in for a library that did not start, and must not make way for that again.
        self._equals = {None, self._own, *(self._content_of(a) for a in living if a.library == started_as)}

    def serves(self, attacher: Attacher) -> bool:
        if attacher.library[:3] != self._release:
            return False
        return self._own is None or self._content_of(attacher) in self._equals

    def _content_of(self, attacher: Attacher) -> bytes | None:
        packages = (Path(entry, _OWN_PACKAGE.name) for entry in attacher.import_path)
        key = (*attacher.library, *attacher.import_path)
        if key not in self._contents:
            self._contents[key] = next(filter(None, map(_content, filter(_is_package, packages))), None)
        return self._contents[key]


def _is_package(folder: Path) -> bool:
    return os.path.exists(folder / "__init__.py")

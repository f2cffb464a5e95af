"""Which library and settings the member runs with, when its attachers differ.

Both follow from the living attachers alone. So everyone reaches the same answer, a deploy moves the member
as the first new process arrives, and a rollback moves it back as the last one leaves.
"""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, TypeAlias

ConfigValues: TypeAlias = dict[str, Any]  # `MemberConfig.to_dict`, without `data_dir`


class Attacher(NamedTuple):
    library: list[int]  # the release's three numbers, then when it was installed
    rules: int  # the newest version of the rules that it can replay
    python: str
    import_path: list[str]
    settings: ConfigValues | None  # None if it named only the directory
    arrived: int  # on the machine's monotonic clock

    def as_visitor(self) -> "Attacher":
        """A command takes the member as it finds it. No release makes way for a library like this one."""
        return self._replace(library=[0, 0, 0, 0], rules=0)


def with_newest_library(attachers: Iterable[Attacher]) -> Attacher:
    return max(attachers, key=lambda attacher: (attacher.library, attacher.arrived))


def latest_settings(attachers: Iterable[Attacher]) -> ConfigValues | None:
    configured = [attacher for attacher in attachers if attacher.settings is not None]
    return max(configured, key=lambda attacher: attacher.arrived).settings if configured else None


def rules_to_offer(attachers: Iterable[Attacher], in_force: int) -> int:
    """Forward once all of them can replay it, and back once none can: one must start the next member."""
    known = [attacher.rules for attacher in attachers if attacher.rules] or [in_force]
    return min(max(in_force, min(known)), max(known))


def reason_to_restart(
    attachers: list[Attacher], serves: Callable[[Attacher], bool], rules: int, settings: ConfigValues | None
) -> str | None:
    """Why a member should make way for another, if it should. Its data is under version `rules`."""
    newest = with_newest_library(attachers)
    if newest.rules < rules:
        return None  # none of them could start one that reads the data
    if not serves(newest):
        return f"to run another installation of coordkit, version {'.'.join(map(str, newest.library[:3]))}"
    if (wanted := latest_settings(attachers)) is None:
        return None
    if settings is None:
        return "to run with a MemberConfig"
    # Releases differ in which settings they have, and that alone is no change.
    changed = sorted(name for name in wanted.keys() & settings.keys() if wanted[name] != settings[name])
    return f"to change {', '.join(changed)}" if changed else None

"""What a member does about a priority or limits that it has from its starter, and may not shed."""

from coordkit.base import system
from coordkit.embed.attach.directory import SharedDirectory
from coordkit.server.member_log import logger


class Habits:
    def __init__(self, directory: SharedDirectory) -> None:
        self._directory = directory
        self._own = set(system.habits())
        self._was_shared = False
        # If nobody owns to them, the next member could have them as well.
        self._restart_helps = bool(self._own) and not self._all_have_fewer()
        self._warn()

    def _warn(self) -> None:
        if self._own:
            logger.warning(
                "the member of %s may not shed the priority and limits of the process that started it, which "
                "now hold for every attacher: %s",
                self._directory.path,
                ", ".join(sorted(self._own)),
            )

    def _all_have_fewer(self) -> bool:
        return all(
            theirs is not None and set(theirs) < self._own for theirs in self._directory.living_habits()
        )

    def reason_to_restart(self, attached: int) -> str | None:
        if attached > 1 and not self._was_shared:  # member.log was enough while nobody else suffered
            self._was_shared = True
            self._warn()
        if self._restart_helps and self._all_have_fewer():
            return "to be rid of the priority and limits of the process that started it"
        return None

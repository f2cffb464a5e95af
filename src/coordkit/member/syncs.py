"""Syncs that need no entry in the log (rule 10).

The member asks its leader for the latest zxid, with one question at a time for all that have come since the
last. It answers them once it has applied that much. A sync beside its own connection's write goes through the
log instead, which keeps their order.
"""

from collections import deque
from typing import TYPE_CHECKING

from coordkit.errors import ProtocolError
from coordkit.zab.messages import USE_THE_LOG
from coordkit.zab.role import Role

if TYPE_CHECKING:
    from coordkit.member.connection import Connection


class Syncs:
    def __init__(self) -> None:
        self._questions = 0
        self.waiting: dict[Connection, None] = {}  # for the next question
        self.asked: dict[Connection, None] = {}
        self.told: deque[tuple[int, int, dict[Connection, None]]] = deque()  # the zxid, and which question

    def add(self, connection: "Connection") -> int:
        """Returns the number of the first question that is asked after this."""
        self.waiting[connection] = None
        return self._questions + 1

    def ask(self, role: Role) -> None:
        if not self.asked:
            self._questions += 1
            self.asked, self.waiting = self.waiting, {}
            role.ask_latest()

    def hear(self, zxid: int) -> None:
        asked, self.asked = self.asked, {}
        if not asked:
            raise ProtocolError("an unexpected Latest")
        if zxid == USE_THE_LOG:
            for connection in asked:
                connection.log_syncs()
        else:
            self.told.append((zxid, self._questions, asked))

    def answer(self, applied: int) -> None:
        while self.told and self.told[0][0] <= applied:
            _, question, connections = self.told.popleft()
            for connection in connections:
                connection.answer_syncs(question, applied)

    def start_again(self) -> None:
        """The leader that was asked has gone, and perhaps the end of its log."""
        self.waiting |= self.asked
        while self.told:
            self.waiting |= self.told.pop()[2]
        self.asked = {}

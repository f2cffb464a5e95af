"""What happened in a run, for people to read: the application's story, or that with every request."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from coordkit.base.printable import printable
from coordkit.client.core.calls import Call
from coordkit.ensemble.client_proxy import ClientProxy, Request, changes_something
from coordkit.errors import error_for
from coordkit.sim.cluster import Happening
from coordkit.testing.chaos.narrator import Origin
from coordkit.wire.codes import Op
from coordkit.wire.jute import INT, MULTI_HEADER

# Lines before each fault, after it, and at the end.
SHOWN_OF_STORY = 5, 10, 5
SHOWN_OF_REQUESTS = 12, 25, 15

_NAMES = {code: name.lower() for name, code in vars(Op).items() if name.isupper()} | {
    Op.GET_DATA: "get",
    Op.SET_DATA: "set",
    Op.GET_CHILDREN2: "get_children",
    Op.CREATE2: "create",
    Op.MULTI: "transaction",
    Op.COMMIT: "transaction",
}
_UNIQUE = re.compile(r"([0-9a-f]{4})[0-9a-f]{28}")


def is_housekeeping(request: Request) -> bool:
    """Pings, credentials, renewed watches, a holder's confirmations, and the goodbye."""
    if request.opcode == Op.MULTI:
        return not changes_something(request)
    return request.xid <= 0 or request.opcode in (Op.CLOSE_SESSION, Op.SET_WATCHES, Op.SET_WATCHES2)


def describe_request(request: Request) -> str:
    """Its name and path. A transaction has those of its first part."""
    name, body = _NAMES.get(request.opcode, str(request.opcode)), request.body
    if request.opcode in (Op.MULTI, Op.MULTI_READ, Op.COMMIT) and len(body) > MULTI_HEADER.size:
        first = Request(0, MULTI_HEADER.unpack_from(body)[0], body[MULTI_HEADER.size :])
        return f"{name} ({describe_request(first)}, ...)"
    path = body[4 : 4 + INT.unpack_from(body)[0]].decode(errors="replace") if len(body) > 4 else ""
    return name + " " + printable(_UNIQUE.sub(r"\1..", path)) if path.startswith("/") else name


@dataclass
class _Entry:
    happening: Happening
    in_story: bool
    is_fault: bool = False
    request: Request | None = None  # then the text is its outcome
    call: Call[Any] | None = None  # whose outcome follows the text

    def text(self) -> str:
        if self.request:
            return f"{describe_request(self.request)} -> {self.happening.text}"
        if self.call is None:
            return self.happening.text
        outcome = (
            type(self.call.error).__name__ if self.call.error else "ok" if self.call.done else "no reply"
        )
        return f"{self.happening.text} -> {outcome}"


class Timeline:
    def __init__(self) -> None:
        self.name_of: Callable[[str], str] = lambda client: client
        self._entries: list[_Entry] = []
        self._unanswered: dict[tuple[ClientProxy, int], _Entry] = {}
        self._latest: dict[str, Origin] = {}
        self._end: int | None = None

    def asked(self, now: float, proxy: ClientProxy, request: Request, origin: Origin) -> None:
        if origin.is_told and self._latest.get(proxy.client) != origin:  # one line for all that a call sends
            words = f"{origin.line}: {origin.doing}"
            self._entries.append(_Entry(Happening(now, proxy.client, words), True, call=origin.call))
            self._latest[proxy.client] = origin
        entry = _Entry(Happening(now, proxy.client, "no reply"), False, request=request)
        self._unanswered[proxy, request.xid] = entry
        self._entries.append(entry)

    def answered(self, proxy: ClientProxy, xid: int, code: int) -> None:
        if entry := self._unanswered.pop((proxy, xid), None):
            outcome = type(error_for(code, None)).__name__ if code else "ok"
            entry.happening = entry.happening._replace(text=outcome)

    def happened(self, happening: Happening) -> None:
        """Of a member's own log, only its crashes, starts and terms as leader."""
        text = happening.text
        if not isinstance(happening.node, int):
            if text.startswith("learns that session"):
                happening = happening._replace(text="learns that its session has expired")
            self._entries.append(_Entry(happening, " is on member " not in text))
        elif text in ("crashes", "starts") or text.startswith("LEADING"):
            self._entries.append(_Entry(happening, False))

    def told(self, now: float, client: str, words: str) -> None:
        self._latest.pop(client, None)
        self._entries.append(_Entry(Happening(now, client, words), True))

    def struck(self, now: float, words: str) -> None:
        self._entries.append(_Entry(Happening(now, None, f"FAULT: {words}"), True, is_fault=True))

    def close(self) -> None:
        """The unwinding of dead processes, which fails their calls, is no part of the story."""
        self._end = len(self._entries)
        for entry in self._entries:
            if entry.call:
                entry.happening, entry.call = entry.happening._replace(text=entry.text()), None

    def describe(self, with_requests: bool) -> str:
        """The lines around each fault, and the last ones."""
        entries = [entry for entry in self._entries[: self._end] if with_requests or entry.in_story]
        before, after, at_end = SHOWN_OF_REQUESTS if with_requests else SHOWN_OF_STORY
        shown = set(range(len(entries) - at_end, len(entries))).union(
            *(range(place - before, place + after) for place, entry in enumerate(entries) if entry.is_fault)
        )
        lines = []
        for place, entry in enumerate(entries):
            if place in shown:
                node = entry.happening.node
                node = self.name_of(node) if isinstance(node, str) else node
                lines.append(str(entry.happening._replace(node=node, text=entry.text())))
            elif place == 0 or place - 1 in shown:
                lines.append(f"{'...':>9}")
        return "\n".join(lines)

    def __str__(self) -> str:
        return self.describe(with_requests=True)

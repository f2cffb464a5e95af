"""What happened in a run, for people to read: requests, their outcomes, faults and elections."""

import re

from coordkit.base.printable import printable
from coordkit.ensemble.client_proxy import ClientProxy, Request, changes_something
from coordkit.errors import error_for
from coordkit.sim.cluster import Happening
from coordkit.wire.codes import Op
from coordkit.wire.jute import INT, MULTI_HEADER

SHOWN_BEFORE_FAULT = 12
SHOWN_AFTER_FAULT = 25
SHOWN_AT_END = 15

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


class Timeline:
    def __init__(self) -> None:
        self._entries: list[tuple[Happening, Request | None]] = []
        self._places: dict[tuple[ClientProxy, int], int] = {}  # of requests that have no reply yet
        self._faults: list[int] = []

    def asked(self, now: float, proxy: ClientProxy, request: Request) -> None:
        self._places[proxy, request.xid] = len(self._entries)
        self._entries.append((Happening(now, proxy.client, "no reply"), request))

    def answered(self, proxy: ClientProxy, xid: int, code: int) -> None:
        if (place := self._places.pop((proxy, xid), None)) is not None:
            happening, request = self._entries[place]
            outcome = type(error_for(code, None)).__name__ if code else "ok"
            self._entries[place] = happening._replace(text=outcome), request

    def happened(self, happening: Happening) -> None:
        """Of a member's own log, only its crashes, starts and terms as leader."""
        text = happening.text
        if not isinstance(happening.node, int) or text in ("crashes", "starts") or text.startswith("LEADING"):
            self._entries.append((happening, None))

    def struck(self, now: float, words: str) -> None:
        self._faults.append(len(self._entries))
        self._entries.append((Happening(now, None, f"FAULT: {words}"), None))

    def __str__(self) -> str:
        """The lines around each fault, and the last ones."""
        count = len(self._entries)
        shown = set(range(count - SHOWN_AT_END, count)).union(
            *(range(place - SHOWN_BEFORE_FAULT, place + SHOWN_AFTER_FAULT) for place in self._faults)
        )
        lines = []
        for place, (happening, request) in enumerate(self._entries):
            if place not in shown:
                if place == 0 or place - 1 in shown:
                    lines.append(f"{'...':>9}")
            elif request:
                lines.append(str(happening._replace(text=f"{describe_request(request)} -> {happening.text}")))
            else:
                lines.append(str(happening))
        return "\n".join(lines)

"""Follows clients from within, to tell a run in the application's terms.

It wraps their methods for the length of the run, so that production code needs no hooks.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from types import FrameType
from typing import Any, NamedTuple
from unittest.mock import patch

from coordkit.base.paths import parent_of
from coordkit.base.printable import printable
from coordkit.client.core.calls import Call
from coordkit.client.core.machine import ClientMachine
from coordkit.ensemble.client_proxy import ClientProxy, Request, SessionRegistry
from coordkit.recipes import runner
from coordkit.recipes.held import Held
from coordkit.recipes.holdable import Holdable
from coordkit.recipes.queue_delivery import Item
from coordkit.recipes.schedule_leader import Firing
from coordkit.testing.whereabouts import Line, line_of, own_frame, package_of, running_frames

_SHOWN_BYTES = 40
RECORDING = "the recording of its work as done"


class Origin(NamedTuple):
    """Why a request was sent."""

    line: Line | None = None
    doing: str = ""  # the call that the application made, or what a recipe does by itself
    is_told: bool = False  # whether the story has a line for it. For holds it has better ones.
    call: Call[Any] | None = None  # if the application made this very request
    is_holding: bool = False

    @property
    def follows_own_code(self) -> bool:
        """Whether the application may just have done something that goes with it."""
        return self.is_told or self.doing == RECORDING

    def __str__(self) -> str:
        """With its comma, to follow what happened."""
        return (f", at {self.line}" if self.line else "") + (f", during {self.doing}" if self.doing else "")


def _origin_of(call: Call[Any], frames: list[FrameType]) -> Origin:
    own = own_frame(frames)
    ours = [
        frame for frame in frames[: frames.index(own) if own else None] if package_of(frame) == "coordkit"
    ]
    if any(frame.f_code.co_name in ("_finish", "record") for frame in ours):
        return Origin(line_of(own), RECORDING)
    if not own:
        return Origin()
    if not ours:
        return Origin(line_of(own))
    # The outermost recipe with a path: `once` has none, but its lock has.
    entry = next((frame for frame in ours[::-1] if hasattr(frame.f_locals.get("self"), "path")), ours[-1])
    name, owner = entry.f_code.co_name, entry.f_locals.get("self")
    if (path := getattr(owner, "path", None)) is None:
        direct = ours[-1].f_globals["__name__"] == "coordkit.client.operations"
        path = ours[-1].f_locals.get("path", call.path)
        return Origin(
            line_of(own), f"{name} {printable(str(path or ''))}".strip(), True, call if direct else None
        )
    if isinstance(owner, Holdable | Held) or name in ("__aenter__", "__aexit__", "run"):
        leaving = any(frame.f_code.co_name in ("_exit", "_release") for frame in ours)
        return Origin(line_of(own), f"the {'release of' if leaving else 'wait for'} {printable(path)}")
    return Origin(line_of(own), f"{type(owner).__name__}.{name} on {printable(path)}", True)


class Narrator:
    def __init__(self, board: SessionRegistry, say: Callable[[str, str], None]) -> None:
        """`say` gets the name of a client, and what it did."""
        self._board, self._say = board, say
        self._unsent: dict[Call[Any], tuple[ClientMachine, Origin]] = {}
        self._holds: dict[Held, tuple[str, str]] = {}  # the client, and what it holds
        self._started_at: dict[runner.Runner | None, Line | None] = {}

    def origin_of(self, proxy: ClientProxy, request: Request) -> Origin:
        for call, (machine, origin) in list(self._unsent.items()):
            if call.done:
                del self._unsent[call]
            elif call.xid == request.xid and machine.session_id == proxy.session[0]:
                return origin
        return Origin()

    def _submitted(self, machine: ClientMachine, call: Call[Any], now: float) -> None:
        origin = _origin_of(call, running_frames()[2:])
        self._unsent[call] = machine, origin._replace(is_holding=origin.is_told and machine.holding)

    def _taken(self, held: Held, owner: object, holders: object, path: str) -> None:
        machine = held._session.machine
        if (client := self._board.names.get((machine.session_id, machine.password))) is None:
            return
        what, words = printable(path), f"takes {printable(path)}"
        if isinstance(held, Item):
            what = f"item {held.value[:_SHOWN_BYTES]!r}{'...' * (len(held.value) > _SHOWN_BYTES)}"
            words = f"is given {what} of {printable(parent_of(path))}{_again(held.attempts)}"
        if line := line_of(own_frame(running_frames())):
            words += f", at {line}"
        elif line := self._started_at.get(runner._current.get()):
            words += f", for the work started at {line}"
        self._holds[held] = client, what
        self._say(client, words)

    def _started(self, work: runner.Runner, *_: object) -> None:
        self._started_at[work] = line_of(own_frame(running_frames()))

    def _lost(self, held: Held, reason: str) -> None:
        if held in self._holds and not held._stopped_in_order:
            client, what = self._holds.pop(held)
            self._say(client, f"learns that it has lost {what}")

    def _ended(self, held: Held) -> None:
        if held._reason:
            self._lost(held, held._reason)
        if held in self._holds:
            client, what = self._holds.pop(held)
            ending = "fails at" if held._block_failed else "is through with"
            self._say(client, f"{ending if isinstance(held, Item) else 'releases'} {what}")

    def _fired(self, firing: Firing, *_: object) -> None:
        if holder := self._holds.get(firing.held):
            self._say(
                holder[0], f"starts the firing of {firing.due:%Y-%m-%d %H:%M:%S}{_again(firing.attempt)}"
            )

    @contextmanager
    def listening(self) -> Iterator[None]:
        own_thread = threading.get_ident()

        def after(kind: type, name: str, listener: Callable[..., None]) -> Any:
            method = getattr(kind, name)

            def call_and_tell(*args: Any) -> None:
                method(*args)
                if threading.get_ident() == own_thread:
                    listener(*args)

            return patch.object(kind, name, call_and_tell)

        with ExitStack() as stack:
            stack.enter_context(after(ClientMachine, "submit", self._submitted))
            stack.enter_context(after(Held, "_begin", self._taken))
            stack.enter_context(after(Held, "_lose", self._lost))
            stack.enter_context(after(Held, "_end", self._ended))
            stack.enter_context(after(Firing, "__init__", self._fired))
            stack.enter_context(after(runner.Runner, "__init__", self._started))
            yield


def _again(attempt: int) -> str:
    return f" again (attempt {attempt})" if attempt > 1 else ""

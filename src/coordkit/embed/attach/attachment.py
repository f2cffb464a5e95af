"""The attacher's side: a session that keeps its member running. It imports nothing of the server."""

import contextlib
import json
import logging
import os
import time
from collections.abc import AsyncIterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, Unpack

import anyio
import anyio.to_thread

from coordkit.api import Client, connect
from coordkit.base import system
from coordkit.base.address import Address
from coordkit.base.lifelines import is_gone
from coordkit.base.peer_tls import PeerCredentials
from coordkit.base.threads import start_thread
from coordkit.client.callbacks import Callbacks
from coordkit.client.closing import opens
from coordkit.client.connect import ClientOptions, default_dialer, first_connection, open_session
from coordkit.client.core.calls import State
from coordkit.client.driver import plain_task_group
from coordkit.client.link import Link, SocketLink
from coordkit.client.redirect import redirected
from coordkit.client.runtime import Callers
from coordkit.client.session import Session, log
from coordkit.embed.attach.choice import ConfigValues, latest_settings, with_newest_library
from coordkit.embed.attach.directory import CLIENTS, CONTROL, STARTING, Lifeline, SharedDirectory
from coordkit.embed.attach.launch import LaunchError, launch, messages, this_process
from coordkit.embed.failover import Failover
from coordkit.errors import ConfigurationError, CoordkitError, StartupError

if TYPE_CHECKING:
    from coordkit.server.config import MemberConfig

Place: TypeAlias = "str | os.PathLike[str] | MemberConfig"

LOCAL = Address("attached-member", 0)
START_SECONDS = 75.0  # a member may wait a minute for its own name
STOP_SECONDS = 15.0
POLL_SECONDS, LONGEST_POLL_SECONDS = 0.01, 0.1
FIRST_RETRY_SECONDS, LONGEST_RETRY_SECONDS = 0.1, 5.0
RETURN_POLL_SECONDS = 0.25
PATIENCE_SECONDS = 2.0  # with another attacher that is starting the member
KILLED_STARTS = 5  # before `attach` gives up

member_log = logging.getLogger("coordkit.server")


class Attachment:
    """One client's tie to the member of a directory."""

    def __init__(self, place: Place, options: ClientOptions, *, visitor: bool = False) -> None:
        """A `visitor` has no say in which library the member runs."""
        for name in options.keys() & {"client_id", "dialer", "key_file", "randomize_hosts"}:
            raise TypeError(f"attach() has no option {name!r}")
        if isinstance(place, str | os.PathLike):
            self._directory, settings = SharedDirectory(place), None
        elif hasattr(place, "data_dir"):
            self._directory, settings = SharedDirectory(place.data_dir), place.to_dict()
            del settings["data_dir"]
            # Waiting for a quorum would deadlock a rollout that starts one replica at a time.
            options = {"connect_timeout": 0, **options}
        else:
            raise TypeError(f"attach() takes a directory or a MemberConfig, not {type(place).__name__}")
        self._failover = Failover(LOCAL, default_dialer(**options), self._dial_member)
        self.options: ClientOptions = {**options, "dialer": self._failover, "randomize_hosts": False}
        self._me = this_process(json.loads(json.dumps(settings)))  # as the others will read it
        self._visitor = visitor
        self._wants_to_last = settings is None and "timeout" not in options
        self._offered_promise: str | None = None  # by the member that runs now
        self._promise: str | None = None  # that the session rests on
        self._awaited: tuple[int, float] = 0, 0.0  # another's `starting` file: its time, and the wait for it
        self._serving = False  # whether the local member is part of a quorum
        self._has_started = False
        self._poll_seconds = POLL_SECONDS
        self._problem = "it does not answer"

    @contextlib.asynccontextmanager
    async def open_session(self, threads: tuple[Callers, Callbacks] | None = None) -> AsyncIterator[Session]:
        """Returns once the member runs, which may be before the session has connected."""
        self._member_is_up = anyio.Event()
        lifeline = self._lifeline = await self._register()
        session = None
        try:
            async with (
                plain_task_group() as tasks,
                open_session(self._failover.connect_string(), self.options, threads) as session,
            ):
                self._session = session
                self._failover.follow(session)
                session.machine.still_lasts = self._promise_stands
                if self._me.settings is None:  # a new member there would not wait for any timeout
                    session.machine.is_in_place = lambda: not self._was_removed()
                session.observers[self._note_session] = None
                tasks.start_soon(self._keep_member, session)
                limit = self.options.get("connect_timeout") or START_SECONDS
                with anyio.move_on_after(limit):
                    await self._member_is_up.wait()
                if not self._has_started:
                    path = self._directory.path
                    if session.loop.awake is None:
                        self._problem = "the loop's time is virtual, and does not wait for a real process"
                    raise StartupError(f"the member of {path} did not start in {limit:g} s: {self._problem}")
                tasks.start_soon(self._return_to_member, session)
                yield session
        finally:
            if session and session.open_blocks:
                with contextlib.suppress(RuntimeError):  # the interpreter is ending, which cuts it too
                    start_thread("coordkit-lifeline", partial(_cut_after_blocks, session, lifeline))
            else:
                machine = session.machine if session else None
                lifeline.cut(session_ended=not machine or not machine.session_id or machine.session_closed)
                if session and (not system.CAN_REMOVE_OPEN_FILES or self._directory.has_unfinished_file()):
                    await self._outwait_member(session)

    async def _outwait_member(self, session: Session) -> None:
        """So that the directory can be removed after the last `close()`."""
        clock = session.clock
        deadline = clock.now() + STOP_SECONDS
        while self._directory.has_unneeded_member() and clock.now() < deadline:
            with clock.move_on_at(clock.now() + POLL_SECONDS):
                await anyio.sleep_forever()

    @contextlib.asynccontextmanager
    async def open_client(self) -> AsyncIterator[Client]:
        async with self.open_session() as session:
            await first_connection(session, self.options)
            yield Client(session)

    async def _register(self) -> Lifeline:
        directory, mine = self._directory, self._me.settings or {}
        try:
            directory.prepare()
            living = directory.living_attachers()
            theirs = latest_settings(living) or {}
            if None not in (ids := (mine.get("id"), theirs.get("id"))) and ids[0] != ids[1]:
                raise ConfigurationError(f"id: {directory.path} is in use by member {ids[1]}, not {ids[0]}")
            if mine and living and mine != theirs:
                await anyio.to_thread.run_sync(self._vet, mine, abandon_on_cancel=True)
            return Lifeline(directory, self._me.as_visitor() if self._visitor else self._me)
        except OSError as error:
            raise self._unusable(error) from error

    def _vet(self, settings: ConfigValues) -> None:
        from coordkit.embed.attach.vetting import vet

        try:
            vet(self._directory, settings)
        except CoordkitError:
            # A newcomer like this one may have come first, and its member have taken the ports.
            if latest_settings(self._directory.living_attachers()) != settings:
                raise

    def _note_session(self, _: State) -> None:
        """This runs before a new session can hold anything."""
        machine = self._session.machine
        machine.rests_on = [
            self._lifeline.path,
            *([self._promise] if machine.lasting and self._promise else []),
        ]
        try:
            self._lifeline.note_session(machine.session_id, machine.password)
        except OSError:  # the member cannot tell whose session it is, so only a timeout is safe
            self._wants_to_last, self._promise = False, None

    def _promise_stands(self) -> bool:
        return self._promise is not None and not is_gone(self._promise) and self._lifeline.is_in_place()

    def _unusable(self, error: OSError) -> StartupError:
        reason = "it is not a directory" if isinstance(error, FileExistsError) else error.strerror
        return StartupError(f"cannot attach to {self._directory.path}: {reason}")

    async def _dial_member(self) -> Link:
        if self._failover.hosts == [LOCAL]:
            await self._member_is_up.wait()
        if self._has_started and self._was_removed():
            self._give_up(self._session)
            raise ConnectionError("the directory was removed")
        with self._session.lock:
            if not (machine := self._session.machine).session_id:
                self._promise = self._offered_promise
                machine.asks_to_last = self._wants_to_last and self._promise_stands()
        return SocketLink(await self._directory.connect(CLIENTS), None)

    async def _keep_member(self, session: Session) -> None:
        failures = 0
        while session.machine.state is not State.CLOSED:
            if self._was_removed():
                return self._give_up(session)
            try:
                if await self._follow_member(session):
                    continue
                if self._take_turn():
                    # The newest library may be another attacher's, and its files gone or out of reach.
                    await self._start_member(with_own_library=failures % 2 == 1)
                    failures = 0
                else:
                    # Less and less often, or a crowd of attachers would take the CPU from the member.
                    self._poll_seconds = min(1.2 * self._poll_seconds, LONGEST_POLL_SECONDS)
                    await anyio.sleep(self._poll_seconds)
            except (LaunchError, OSError) as error:
                failure = error if isinstance(error, LaunchError) else LaunchError(self._unusable(error))
                self._note_failure(failure, may_pass=failure.killed and failures + 1 < KILLED_STARTS)
                await anyio.sleep(min(FIRST_RETRY_SECONDS * 2 ** min(failures, 10), LONGEST_RETRY_SECONDS))
                failures += 1

    def _note_failure(self, failure: LaunchError, may_pass: bool) -> None:
        # An attacher whose settings are at fault will fail and leave, and then the member can start.
        mine = self._me.settings
        if not (self._has_started or may_pass) and (mine is None or failure.settings in (None, mine)):
            raise failure.error from None
        if self._problem != (problem := str(failure.error)) and self._has_started:
            log.error("cannot start the member of %s again: %s", self._directory.path, problem)
        self._problem = problem

    def _was_removed(self) -> bool:
        identity = os.path.join(self._directory.path, "identity")
        return not self._lifeline.is_in_place() or (self._has_started and is_gone(identity))

    def _give_up(self, session: Session) -> None:
        """A new member there would know nothing of this client's locks, and give them to others."""
        problem = f"the directory {self._directory.path} was removed while in use"
        if not self._has_started:
            raise StartupError(problem)
        with session.lock:
            if session.machine.state is not State.CLOSED:
                log.error("%s, so this client is closed", problem)
                session.machine.abort()
                session.dispatch(session.now())

    def _take_turn(self) -> bool:
        """Whether to start a member. A second would do no harm, so a slow starter is soon passed over."""
        starting = Path(self._directory.file(STARTING))
        try:
            starting.touch(0o600, exist_ok=False)
        except (FileExistsError, PermissionError):  # the second on Windows, while it is being removed
            with contextlib.suppress(FileNotFoundError, PermissionError):
                begun = starting.stat().st_mtime_ns
                waited = self._awaited[1] + self._poll_seconds if begun == self._awaited[0] else 0.0
                self._awaited = begun, waited
                if waited >= PATIENCE_SECONDS:
                    os.utime(starting)
                    return True
            return False
        return True

    async def _start_member(self, with_own_library: bool) -> None:
        try:
            newest = with_newest_library([self._me, *self._directory.living_attachers()])
            if with_own_library or not os.path.exists(newest.python):
                newest = self._me._replace(library=newest.library)
            await launch(self._directory, newest)
        finally:
            with contextlib.suppress(OSError):
                os.unlink(self._directory.file(STARTING))

    async def _follow_member(self, session: Session) -> bool:
        """Listen to the member for as long as it runs. Returns whether there was one."""
        try:
            control = await self._directory.connect(CONTROL)
        except (FileNotFoundError, ConnectionError, BlockingIOError):
            return False
        with control:
            async with contextlib.aclosing(messages(control)) as news:
                async for message in news:
                    match message:
                        case ["state", state]:
                            self._note_state(state)
                        case ["log", level, text] if member_log.isEnabledFor(level):
                            record = member_log.makeRecord(member_log.name, level, "", 0, text, (), None)
                            session.tell(member_log.handle, record)
        self._serving = False
        if self._member_is_up.is_set():
            self._member_is_up = anyio.Event()
        else:
            await anyio.sleep(POLL_SECONDS)  # it is stopping, or has no descriptor to spare
        return True

    def _note_state(self, state: dict[str, Any]) -> None:
        self._serving, self._has_started, self._problem = state["serving"], True, "it does not answer"
        self._poll_seconds = POLL_SECONDS
        self._offered_promise = (name := state.get("promise")) and self._directory.file(name)
        self._session.machine.asks_to_last &= bool(name)
        self._member_is_up.set()
        tls = bool(self.options.get("tls"))
        if (peer_port := state.get("peer_port")) and not tls:  # which may carry the client's identity
            members, discover = (list(map(Address.parse, peer_port[key])) for key in ("others", "discover"))
            credentials = PeerCredentials(**peer_port["credentials"])
            self._failover.use_peer_ports(credentials, members, discover, self._serving)
        else:
            others = state["others"] if state["tls"] == tls else []
            self._failover.use_client_ports(list(map(Address.parse, others)))

    async def _return_to_member(self, session: Session) -> None:
        """After a fail-over, move back at a moment when no answer could be lost."""
        machine, changed = session.machine, [anyio.Event()]
        session.observers[lambda _: changed[0].set()] = None
        while True:
            while machine.address != LOCAL and machine.state is State.CONNECTED:
                await anyio.sleep(RETURN_POLL_SECONDS)
                with session.lock:
                    if self._serving and machine.address != LOCAL and not machine.pipeline.sent:
                        self._serving = False  # one try for each word from the member, in case it hangs
                        machine.rotation.prefer(machine.rotation.hosts[0])
                        session.hang_up("this machine's member is back")
            changed[0] = anyio.Event()
            await changed[0].wait()


def _cut_after_blocks(session: Session, lifeline: Lifeline) -> None:
    """Cutting it ends the session, which must outlast a holder that has not left its block."""
    while session.open_blocks:
        time.sleep(LONGEST_POLL_SECONDS)
    lifeline.cut()


@opens
async def attach(place: Place, /, **options: Unpack[ClientOptions]) -> AsyncIterator[Client]:
    """A client of this machine's member, which is started if there is none.

    `place` is a directory or a `MemberConfig`. All processes that name one directory share one member: a
    process of its own, which stops soon after the last of them has gone. If this process dies, its session
    ends at once. With a directory alone and no `timeout`, it lasts until then, through any stall. `options`
    are those of `connect`. With a `MemberConfig` this does not wait for a quorum.

    Under asyncio, `zk = await attach(...)` works too. End that session with `await zk.aclose()`.

    Args:
        place: The member's data directory, or its whole configuration.
        **options: See `ClientOptions`.
    """
    attachment, target = Attachment(place, options), redirected(None, options, blocking=False)
    async with connect(target[0], **target[1]) if target else attachment.open_client() as client:
        yield client

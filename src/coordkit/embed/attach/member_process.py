"""The process of an attached member. Of those that launch.py starts, the one that locks `running` stays."""

from coordkit.base.launcher import leave_starter

if __name__ == "__main__":
    leave_starter("coordkit.embed.attach.member_process")

import contextlib
import gc
import io
import json
import logging
import logging.handlers
import os
import signal
import socket
import sys
import time
from functools import partial
from math import inf

from coordkit.base import lasting_promise, system
from coordkit.base.address import Address
from coordkit.base.clock import monotonic
from coordkit.base.threads import start_thread
from coordkit.embed.attach.attachers import Attachers
from coordkit.embed.attach.choice import (
    Attacher,
    ConfigValues,
    latest_settings,
    reason_to_restart,
    rules_to_offer,
)
from coordkit.embed.attach.cleaners import keep_cleaners_away
from coordkit.embed.attach.controls import Controls, Starter
from coordkit.embed.attach.directory import CLIENTS, CONTROL, RUNNING, SharedDirectory, open_private
from coordkit.embed.attach.habits import Habits
from coordkit.embed.attach.library import RunningLibrary
from coordkit.embed.attach.member_config import config_for, remember, remembered_settings
from coordkit.embed.service import Endpoints, Service
from coordkit.errors import CoordkitError, StartupError
from coordkit.member.status import MemberStatus
from coordkit.server.local_listener import LocalListener
from coordkit.server.member_log import logger
from coordkit.server.own_process import raise_descriptor_limit
from coordkit.server.tls.contexts import peer_credentials
from coordkit.store.versions import COMMON_RULES

LINGER_SECONDS = 1.0  # so that a script's next command finds it running
SIGNAL_GRACE_SECONDS = 5.0
STOP_SECONDS = 12.0
PATROL_SECONDS = 0.1  # less than it takes to start another member in a directory of the same name
LOCK_POLL_SECONDS = 0.01
LOG_FILE_BYTES = 1 << 20


class AttachedMember:
    """Runs for as long as somebody is attached who wants no other member."""

    def __init__(
        self,
        directory: SharedDirectory,
        library: list[int],
        settings: ConfigValues | None,
        starter: Starter,
    ) -> None:
        self._directory = directory
        self._early_control = directory.listen_early()
        self._library = RunningLibrary(library, directory.living_attachers())
        self._settings = settings
        self._starter = starter
        self._habits = Habits(directory)
        self._config = config_for(directory, settings)
        self._service = Service(self._config, self, attached=True)
        self._controls = Controls(self._service)
        self._listeners: list[LocalListener] = []
        self._attachers: Attachers | None = None
        self._promise: str | None = None  # the file's name, if new sessions may last
        self._own_files: dict[str, int] = {}  # and their inodes
        self._review_at = monotonic() + LINGER_SECONDS
        self._signalled_at = self._stopping_since = inf
        self._failure: Exception | None = None

    def run(self) -> None:
        raise_descriptor_limit(self._config)
        logging.getLogger().addHandler(self._controls)
        signal.signal(signal.SIGTERM, self._on_signal)
        self._own(self._directory.file(RUNNING))
        start_thread("coordkit-patrol", self._patrol)
        self._service.run(self._open)
        if self._failure:
            self._controls.say_last(str(self._failure))
            raise self._failure

    def _own(self, path: str) -> None:
        self._own_files = {**self._own_files, path: os.stat(path).st_ino}

    def _open(self) -> None:
        directory, driver = self._directory, self._service.driver
        remember(directory, self._settings, driver.member.history.membership)
        self._own(os.path.join(directory.path, "lock"))
        folders = {self._config.data_dir, self._config.log_dir or self._config.data_dir}
        start_thread("coordkit-cleaners", partial(keep_cleaners_away, *folders))
        if self._settings is None:
            self._promise = lasting_promise.make(directory.path)
        for name, accept in (CLIENTS, driver.accept_client), (CONTROL, self._accept_control):
            self._listeners.append(LocalListener(driver.reactor, directory.socket_path(name), accept))
            self._own(directory.file(name))
        self._early_control.close()
        attachers = Attachers(directory, driver, self._on_departure)
        driver.member.owner_lives = attachers.owner_lives
        self._offer_rules(directory.living_attachers())
        attachers.look_for_new()
        self._attachers = attachers
        driver.reactor.call_soon(self._review)
        logger.info("process %d is the member of %s", os.getpid(), directory.path)
        gc.freeze()
        self._starter.tell("started")

    def _accept_control(self, connection: socket.socket, _: Address) -> None:
        self._service.driver.reactor.call_soon(partial(self._welcome, connection))

    def _welcome(self, connection: socket.socket) -> None:
        assert self._attachers
        with contextlib.suppress(OSError):  # the next review tries again
            if self._attachers.look_for_new():  # after a restart all come at once, and none is new
                self._review()
        if self._stopping_since == inf:
            self._controls.accept(connection)
        else:
            connection.close()

    def _on_departure(self) -> None:
        assert self._attachers
        # Not at once: the others may be about to leave as well, or a new one to come.
        review_at = monotonic() + LINGER_SECONDS
        self._review_at = min(self._review_at, review_at) if self._attachers.any_left else review_at
        if not (system.CAN_REMOVE_OPEN_FILES or self._attachers.any_left):  # the last `close()` is waiting
            self._review_at = monotonic()

    def _on_signal(self, *_: object) -> None:
        """Service managers signal every process at once, and the attachers need a member to clean up."""
        self._signalled_at = min(self._signalled_at, monotonic())

    def _review(self) -> None:
        assert self._attachers
        self._review_at = monotonic() + LINGER_SECONDS
        try:
            self._attachers.look_for_new()
            living = self._directory.living_attachers()
            bad_habits = self._habits.reason_to_restart(len(living))
        except OSError:  # out of descriptors; or removed, which the patrol deals with
            return
        rules = self._service.driver.member.rules_to_replay
        self._offer_rules(living)
        if not living:
            self._stop("stopping, since nobody is attached")
        elif reason := reason_to_restart(living, self._library.serves, rules, self._settings) or bad_habits:
            self._stop(f"restarting {reason}")

    def _offer_rules(self, living: list[Attacher]) -> None:
        member = self._service.driver.member
        in_force = max(member.machine.state.rules, COMMON_RULES)
        member.offer_rules(min(self._config.rules_version, rules_to_offer(living, in_force)))

    def _stop(self, why: str) -> None:
        if self._stopping_since == inf:
            self._stopping_since = monotonic()
            logger.info("the member is %s", why)
            for listener in self._listeners:
                listener.close()
            self._service.stop()

    def _tick(self) -> None:
        assert self._attachers
        self._attachers.end_sessions()
        now, unneeded = monotonic(), self._attachers.settled and not self._attachers.any_left
        if now >= self._signalled_at + (0 if unneeded else SIGNAL_GRACE_SECONDS):
            self._stop("stopping on SIGTERM")
        elif now >= self._review_at:
            self._review()

    def _patrol(self) -> None:
        """On a thread, so that it also works while the member loads its data, or waits for DNS or a disk."""
        while monotonic() < self._stopping_since + STOP_SECONDS:
            time.sleep(PATROL_SECONDS)
            try:
                if any(os.stat(path).st_ino != inode for path, inode in self._own_files.items()):
                    break
                if self._attachers:
                    self._service.driver.reactor.call_soon(self._tick)
                elif not self._directory.living_attachers():
                    break
            except (FileNotFoundError, NotADirectoryError):
                break
            except OSError:
                continue
        os._exit(1)  # an orderly stop could write into a new directory of the same name

    # The service's listener

    def changed(self, endpoints: Endpoints) -> None:
        state: dict[str, object] = {
            "serving": endpoints.serving,
            "others": list(map(str, endpoints.fallback_client_addresses)),
            "tls": not self._config.plain_clients,
            "promise": self._promise,
        }
        if credentials := peer_credentials(self._config):
            state["peer_port"] = {
                "credentials": credentials._asdict(),
                "others": list(map(str, endpoints.fallback_peer_addresses)),
                "discover": list(map(str, endpoints.fallback_discover)),
            }
        self._controls.announce(state)
        if self._attachers:
            self._attachers.review_promise()
            self._service.driver.reactor.call_soon(self._attachers.end_sessions)

    def answered(self, status: MemberStatus) -> None:
        """Nobody asks."""

    def ended(self, error: Exception | None) -> None:
        self._failure = error


class _LogFile(logging.handlers.RotatingFileHandler):
    def _open(self) -> io.TextIOWrapper:
        """Whatever else the process prints goes to the current file too."""
        file = open_private(self.baseFilename, os.O_APPEND)
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
        return io.TextIOWrapper(io.BufferedWriter(file), "utf-8", "backslashreplace")


def _take_turn(directory: SharedDirectory) -> io.FileIO | None:
    """Wait while the last member stops. None if another has started meanwhile, or nobody needs one."""
    while not (running := directory.lock_running()):
        if directory.has_member() or not directory.living_attachers():
            return None
        time.sleep(LOCK_POLL_SECONDS)
    return running


def main() -> None:
    path, library, passed_lock, line = sys.argv[1:]
    directory, starter, settings = SharedDirectory(path), Starter(int(line)), None
    system.shed_habits()
    log_file = _LogFile(directory.log_file, maxBytes=LOG_FILE_BYTES, backupCount=1)
    logging.basicConfig(
        level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s", handlers=[log_file]
    )
    try:
        running = passed_lock.isdigit() or _take_turn(directory)  # either way it only has to stay open
        if running:
            settings = latest_settings(directory.living_attachers()) or remembered_settings(directory)
            AttachedMember(directory, json.loads(library), settings, starter).run()
        else:
            starter.tell("started")
    except (CoordkitError, OSError) as error:
        logger.error("%s", error)
        kind = type(error) if isinstance(error, CoordkitError) else StartupError
        starter.tell("failed", kind.__name__, str(error), settings)
        os._exit(1)
    os._exit(0)  # the next member waits for this one's lock, and there is nothing left to finalize


if __name__ == "__main__":
    main()

"""A killed process loses its open SQLite transactions, whose locks would keep its successor out."""

import contextlib
import sqlite3
from collections.abc import Iterator
from typing import Any
from unittest.mock import patch
from weakref import WeakKeyDictionary

from coordkit.testing.whereabouts import current_life


class Transactions:
    """A pool may pass a connection between processes, so it belongs to the last that ran a statement."""

    def __init__(self) -> None:
        self._users: WeakKeyDictionary[sqlite3.Connection, list[object]] = WeakKeyDictionary()

    @contextlib.contextmanager
    def watched(self) -> Iterator[None]:
        connect: Any = sqlite3.connect

        def connect_and_watch(*args: Any, **options: Any) -> Any:
            if len(args) <= 5:  # the sixth is the factory
                options.setdefault("factory", _Connection)
            connection = connect(*args, **options)
            user: list[object] = [None]
            with contextlib.suppress(TypeError):  # sqlite3's own class has no weak references
                self._users[connection] = user
                connection.set_trace_callback(lambda _: user.__setitem__(0, current_life.get()))
            return connection

        with (
            patch.object(sqlite3, "connect", connect_and_watch),
            patch.object(sqlite3.dbapi2, "connect", connect_and_watch),
        ):
            yield

    def roll_back(self, life: object) -> None:
        for connection, (user,) in list(self._users.items()):
            if user is life:
                with contextlib.suppress(sqlite3.ProgrammingError):  # it is closed, or another thread's
                    connection.rollback()


class _Connection(sqlite3.Connection):
    pass

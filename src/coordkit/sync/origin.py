"""Lets a blocking client or recipe reach another process, by a fork or a pickle.

Each remembers the call that made it. In the other process it is an empty shell, which makes that call again
when it is first used. So it has a session of its own there, and none of the first process's holds.
"""

import os
import threading
import weakref
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

R = TypeVar("R", bound="Remakable")


class Origin(NamedTuple):
    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]


def call_method(parent: object, name: str, /, *args: Any, **kwargs: Any) -> Any:
    return getattr(parent, name)(*args, **kwargs)


class Remakable:
    _origin: Origin | None = None

    def _made_by(self: R, origin: Origin) -> R:
        self._origin = origin
        _remakable.add(self)
        return self

    @property
    def _is_shell(self) -> bool:
        return "_inner" not in vars(self)

    def _after_fork(self) -> None:
        self.__dict__ = {"_origin": self._origin}

    def __reduce__(self) -> tuple[Any, ...]:
        if self._origin is None:
            raise TypeError(f"a {type(self).__name__} stays in its process; pickle its client or its recipe")
        return _shell, (type(self), self._origin)

    def _fill(self, made: "Remakable") -> None:
        vars(self).update(vars(made))

    if not TYPE_CHECKING:  # type checkers go on refusing unknown names

        def __getattr__(self, name):
            if self._origin is not None and name[0] == "_" != name[1:2] and self._is_shell:
                # The lock is made late, since gevent may patch after the fork.
                with vars(self).setdefault("_filling", threading.RLock()):
                    if self._is_shell:
                        function, args, kwargs = self._origin
                        self._fill(function(*args, **kwargs))
            return object.__getattribute__(self, name)


def _shell(cls: type[R], origin: Origin) -> R:
    return cls.__new__(cls)._made_by(origin)


_remakable: "weakref.WeakSet[Remakable]" = weakref.WeakSet()


def _after_fork() -> None:
    for one in list(_remakable):
        one._after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)

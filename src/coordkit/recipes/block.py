"""What a block adds to a hold: its task is cancelled on loss, its writes are fenced, and a close waits."""

from contextvars import Token

from coordkit.client.fence import Fence, fences
from coordkit.client.runtime import Scope
from coordkit.client.session import Session
from coordkit.recipes.held import Held


class Block:
    """Each step is noted here first, so that it can be undone after an interrupt."""

    held: Held | None = None
    runner: object = None  # the task or thread that entered
    tripwire: object = None  # see sync/holds.py
    _open_in: Session | None = None
    _scope: Scope | None = None
    _outer_fences: Token[tuple[Fence, ...]] | None = None

    def enter(self, session: Session, held: Held) -> None:
        session.open_blocks += 1
        self._open_in = session
        around = [outer for outer in fences.get() if not (isinstance(outer, Held) and outer._yields_to(held))]
        self._outer_fences = fences.set((*around, held))
        scope = session.callers.scope(held)
        scope.__enter__()
        self._scope = scope
        held._reactions.append(scope.cancel)

    def close_scope(self, error: BaseException | None) -> bool:
        """Whether it was the loss of this hold that cancelled the block."""
        scope, self._scope = self._scope, None
        if scope is None or (held := self.held) is None or self._open_in is None:
            return False
        if scope.cancel in held._reactions:
            held._reactions.remove(scope.cancel)
        if scope.__exit__(
            None if error is None else type(error), error, getattr(error, "__traceback__", None)
        ):
            return True
        # The cancellation met the consumer of a generator, which is now closing it.
        callers = self._open_in.callers
        is_closed = isinstance(error, GeneratorExit) and not callers.blocking
        return is_closed and held.lost and callers.current() is self.runner

    def leave(self) -> None:
        """Tasks that were started in the block stay fenced. It may be repeated."""
        self.close_scope(None)
        if (session := self._open_in) is not None:
            self._open_in = None
            session.open_blocks -= 1
        if self._outer_fences is not None and self.held is not None:
            around = fences.get()
            try:
                fences.reset(self._outer_fences)
            except (ValueError, RuntimeError):
                # The context that entered is out of reach, and must not stay fenced for ever.
                self.held._fences_writes = False
            else:  # generators need not end their blocks in order
                fences.set(tuple(hold for hold in around if hold is not self.held))
            self._outer_fences = None

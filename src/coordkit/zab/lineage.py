"""Telling apart histories that use the same zxids.

Members that start from old copies of their directories can repeat an epoch, and fill it with other
writes. So each leader draws a token for its epoch, and the membership lists the latest epochs with
their tokens. One leader writes each zxid once, so an equal zxid under an equal token is an equal history.
"""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from coordkit.base.model import epoch_of

EPOCHS_KEPT = 32


class Epoch(NamedTuple):
    number: int
    token: int
    previous: int  # the last zxid of the history that it continues


Lineage: TypeAlias = tuple[Epoch, ...]  # oldest first


def extended(lineage: Lineage, epoch: Epoch) -> Lineage:
    """As it is, if it ends in this epoch already."""
    return lineage if lineage and lineage[-1].number == epoch.number else (*lineage, epoch)[-EPOCHS_KEPT:]


def conflict(own: Sequence[Epoch], committed: int, leaders: Sequence[Epoch], leader_zxid: int) -> str | None:
    """Why a member's history is no part of its leader's, which ends at `leader_zxid`.

    Entries that were never committed may differ. What is older than the lineages reach is left to the
    comparison of trees.
    """
    by_number = {epoch.number: epoch for epoch in leaders}
    for epoch in own:
        if by_number.get(epoch.number, epoch) != epoch:
            return f"the two hold different writes for epoch {epoch.number}"
    # Where the leader's history leaves the epoch of the member's last commit, or skips it.
    end = next((epoch.previous for epoch in leaders if epoch.number > epoch_of(committed)), leader_zxid)
    if committed > end:
        return f"it has committed {committed:#x}, and the leader's history goes on from {end:#x}"
    return None

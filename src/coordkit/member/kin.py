"""Where a member's own clients may go while it does not serve them.

The addresses that it knows may have passed to another ensemble, which has the same key: after a restore, or
when a disk is pointed at the wrong one. Its clients would take locks there, and mark work as done.
"""

from coordkit.base.address import Address
from coordkit.member.core import MemberCore


class Kin:
    """It outlives a member that rebuilds itself."""

    def __init__(self) -> None:
        self._confirmed = False  # its own ensemble was the last that it knew to serve
        self._foreign: frozenset[int] = frozenset()  # members whose address another ensemble has answered at
        self._alone = True  # no other ensemble has been in sight since then

    def review(self, member: MemberCore) -> bool:
        """Returns whether anything has changed."""
        before, history = (self._confirmed, self._foreign, self._alone), member.history
        stored = member.probation.remains.membership if member.probation else history.committed_membership
        own = stored.ensemble_id if stored else 0
        heard = [(c, c.status) for c in member.peer.mesh.contacts.values() if c.status and c.status.founded]
        strangers = [contact for contact, status in heard if own and status.ensemble_id != own]
        if (
            not own  # an empty member will join whichever it finds
            or member.peer.role.serving
            or any(s.ensemble_id == own and (s.established or s.leader_address) for _, s in heard)
        ):
            taken: set[Address | None] = {contact.dialled_address for contact in strangers}
            servers = history.membership.servers
            self._confirmed, self._alone = True, not strangers
            self._foreign = frozenset(m for m, server in servers.items() if server.address in taken)
        elif strangers:
            self._confirmed = False
        return (self._confirmed, self._foreign, self._alone) != before

    def includes(self, member: int) -> bool:
        """Whether they may go to this member's addresses."""
        return self._confirmed and member not in self._foreign

    @property
    def includes_any_replica(self) -> bool:
        """Whether they may go to whatever `discover` stands for."""
        return self._confirmed and self._alone

"""Rule 40: a follower whose client waits hears of the other voters' disks directly, and commits by itself.

With more than three voters, the leader's disk and one follower's are no majority. So the leader asks
just enough other followers, the witnesses, to tell that follower when they have logged its write.
The leader's Commit still follows, so a witness that is slow or gone costs only the time that it would save.
docs/algorithms.md argues why this is safe.
"""

from collections.abc import Collection
from typing import TYPE_CHECKING

from coordkit.zab import messages as m
from coordkit.zab.learner import Learner, SyncPhase

if TYPE_CHECKING:
    from coordkit.zab.peer import Peer


def ask_witnesses(
    peer: "Peer", learners: Collection[Learner], links: Collection[int | None]
) -> list[Learner]:
    """For the entry just proposed, whose writes came by `links`. Returns those who will hear of it."""
    membership = peer.history.membership
    needed = len(membership.voters) // 2 - 1
    voters = [
        learner
        for learner in learners
        if learner.sync_phase is SyncPhase.UP_TO_DATE and learner.id in membership.voters and learner.answers
    ]
    voters.sort(key=lambda learner: (-learner.logged, learner.heard_at))  # the quickest of late
    askers = [learner for learner in voters if learner.link in links]
    for asker in askers:
        for witness in [learner for learner in voters if learner is not asker][:needed]:
            witness.send(m.AckAlsoTo(asker.id, peer.history.last_zxid))
    return askers


class Witnesses:
    """A follower's part: what it owes to others as a witness, and what it has heard from its own."""

    def __init__(self, peer: "Peer", leader_incarnation: int) -> None:
        self._peer, self._history = peer, peer.history
        self._leader_incarnation = leader_incarnation
        self.owed: dict[int, int] = {}  # by member: it is told of each fsync, up to this zxid
        self._told: set[int] = set()  # members, since the last heartbeat
        self.heard: dict[int, tuple[int, int]] = {}  # by voter: its directory id, and the zxid on its disk

    def tell(self, zxid: int) -> None:
        """This member's disk has the log up to `zxid`."""
        news = m.Logged(self._history.current_epoch, self._leader_incarnation, zxid)
        for member in self.owed:
            contact = self._peer.mesh.contacts.get(member)
            if contact and contact.status and contact.link is not None:
                self._peer.network.send(contact.link, news)
                self._told.add(member)
        self.owed = {member: last for member, last in self.owed.items() if last > zxid}

    def check_links(self) -> None:
        """Nothing answers a witness, so without a poll its words would pile up on a link that has died."""
        mesh = self._peer.mesh
        while self._told:
            if contact := mesh.contacts.get(self._told.pop()):
                mesh.poll(contact)

    def hear(self, member: int, directory_id: int, news: m.Logged) -> None:
        same_leader = news[:2] == (self._history.current_epoch, self._leader_incarnation)
        if same_leader and member in self._history.membership.voters:
            self.heard[member] = directory_id, news.zxid

    def on_a_quorum(self, own_logged: int) -> int:
        """The last zxid of this member's log that a quorum is known to have on disk."""
        peer, history = self._peer, self._history
        if not history.membership_settled:
            return 0
        seats = history.membership.directories
        disks = {**self.heard, peer.id: (peer.directory_id, own_logged)}
        logged = {voter: zxid for voter, (directory, zxid) in disks.items() if seats.get(voter) == directory}
        return min(history.membership.quorum_floor(logged), history.last_zxid)

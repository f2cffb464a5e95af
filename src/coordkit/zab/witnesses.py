"""Rule 40: a follower whose client waits hears of the other voters' disks directly, and commits by itself.

With more than three voters, the leader's disk and one follower's are no majority. So the leader asks
just enough other followers, the witnesses, to tell that follower when they have logged its write.
The leader's Commit still follows, so a witness that is slow or gone costs only the time that it would save.
So does one that reaches the leader but not the follower: the leader cannot tell, and goes on asking it.

An entry is safe once a majority of the voters in force for it have logged it while they follow its leader,
whoever learns of that first, and with or without the leader's own disk. Only such majorities are counted:

- A witness is asked only once it has the leader's epoch on disk. It speaks only after its fsync, and only
  while it still follows that leader (rule 20). So it had the entry before it promised any later epoch, and
  its word holds however late it arrives.
- `Logged` names the epoch and the leader's process, and counts for no other. Logs under one leader are
  prefixes of its own, so equal zxids mean equal entries.
- A witness counts only with the data directory that holds its voter's seat, and so does the follower. If
  that disk is lost, its successor counts as empty.
- The follower listens only once it serves. By then the epoch's first entry is committed, so no change of
  membership that an earlier leader left unfinished can come back.
- It commits only entries that it has, and only while its log holds no unfinished change of voters or seats.
  So the voters that it counts are those in force for each of these entries.

A later leader that goes by the same voters hears one of that majority in discovery, and so has the entry.
The leader may have proposed other voters since, unknown to the follower. That change comes after the entry
in the log, so whoever goes by it has the entry too.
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

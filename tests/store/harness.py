"""The store alone, fed log entries by hand."""

from coordkit.base.model import Id
from coordkit.member.reconfig import MembershipRules
from coordkit.store import access, commands
from coordkit.store.machine import Machine
from coordkit.store.reads import READS
from coordkit.store.refusal import Refusal
from coordkit.store.state import Database
from coordkit.store.versions import NEWEST_RULES
from coordkit.store.watches import DATA
from coordkit.wire.jute import Reader
from tests.compat import raw as z


class Client:
    """A session, and the connection that it is attached to."""

    def __init__(self, store, *credentials):
        self._store = store
        self.identities = access.pack_identities([Id("digest", z.digest(c)) for c in credentials])
        self.watches, self.watch_bytes, self.events = {}, 0, []
        store.apply(commands.open_session(0, bytes(16), 1000, 0), self)

    def attached(self, session_id, session):
        self.session_id, self._attached_at = session_id, session.attached_at

    def answer(self, xid, zxid, code, body):
        self._answer = code, body

    def watch(self, path):
        self._store.watches.add(DATA, path, self)

    def notify(self, frame):
        cursor = z.Cursor(frame[20:])
        self.events.append((cursor.unpack("ii")[0], cursor.text()))

    def __call__(self, request):
        """The code and the decoded reply."""
        if request.op in READS:
            try:
                self._answer = (
                    z.OK,
                    READS[request.op](self._store.watches, self, Reader(z.encode(request.fields))),
                )
            except Refusal as refusal:
                self._answer = refusal.code, b""
        else:
            credentials = commands.credentials(self.identities, may_use_ttl=True, may_reconfigure=False)
            frame = z.encode(z.encode((1, *request)))
            self._store.apply(commands.writes(self.session_id, self._attached_at, credentials, [frame]), self)
        code, body = self._answer
        return code, z.decode_reply(request.op, code, body)

    def ok(self, request):
        code, value = self(request)
        assert code == z.OK
        return value


class Store:
    def __init__(self):
        self.machine = Machine(self, MembershipRules(), max_watches=1000)
        self.watches = self.machine.watches
        self.zxid = self.time_ms = 0
        self.limits, self.rules = commands.NO_LIMITS, NEWEST_RULES

    @property
    def tree(self):
        return self.machine.state.tree

    def apply(self, command, requester=None):
        self._requester = requester
        self.zxid += 1
        payload = commands.preamble(self.time_ms, [1], self.rules, self.limits)
        payload += commands.submission(1, [command])
        self.machine.apply(self.zxid - 1, self.zxid, payload)

    def claim(self, origin, payload, start):
        return iter([self._requester])

    def session_detached(self, session_id, reason):
        pass

    def rules_changed(self, old, new):
        pass

    def limit_reached(self):
        pass

    def reload(self):
        """Replace the state by what its snapshot restores."""
        self.machine.install(restored(self.machine.state.chunks()), self.zxid)


def restored(chunks):
    state = Database()
    for chunk in chunks:
        state.restore(chunk)
    state.check_restored()
    return state


def tables(tree):
    """A copy of everything that the tree holds."""
    indexes = [
        {key: set(paths) for key, paths in table.items()} for table in (tree.children, tree.ephemerals)
    ]
    return (
        dict(tree.nodes),
        dict(tree.acls),
        dict(tree.lifetimes),
        dict(tree.lines),
        *indexes,
        tree.size,
        tree.digest,
    )

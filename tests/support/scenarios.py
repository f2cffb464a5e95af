"""Props for scenarios on a simulator Scenario."""

from itertools import count

from coordkit.member.core import MemberCore
from coordkit.sim.cluster import server_for
from coordkit.sim.process import Crash
from coordkit.testing.simulator.scenario import Scenario
from coordkit.wire import encode_requests
from coordkit.wire.codes import Op
from coordkit.wire.framing import Inbox
from coordkit.zab import messages as m
from coordkit.zab.membership import format_servers


def running(voters=3, observers=0, **settings):
    """An ensemble at rest, led by its highest voter."""
    scenario = Scenario(voters, observers, **settings)
    scenario.start()
    assert scenario.cluster.leader() == voters
    return scenario


def dismiss_checker(scenario):
    """For scenarios that swap a disk's contents, and so leave the one history that it knows."""
    scenario.cluster.make_member = MemberCore
    scenario.cluster.on_turn = scenario.cluster.on_event = lambda _: None


def create(scenario, via, *paths, value=b""):
    client = scenario.client(via)
    for path in paths:
        client.do(client.requests.create(path, value))
    client.close()
    scenario.until(lambda: client.end is None)


def has(scenario, member, path):
    return path.encode() in scenario.cluster.member(member).machine.state.tree.nodes


def role(scenario, member):
    return scenario.cluster.member(member).peer.role


def history(scenario, member):
    return scenario.cluster.member(member).history


def is_down(scenario, member):
    return scenario.cluster.processes[member].member is None


def said(scenario, member, text):
    return any(event.node == member and text in event.text for event in scenario.cluster.events)


def force_to_lead(scenario, member):
    peer = scenario.cluster.member(member).peer
    scenario.cluster.processes[member].call(lambda: peer.lead("forced"))
    scenario.run(0)


def cut_links(scenario, member):
    """What it has sent and what is on its way to it are lost."""
    for end in [end for end in scenario.cluster.network.ends if end.node == member and end.is_peer]:
        end.reset()


def crash_at_step(scenario, member, step):
    disk, steps = scenario.cluster.processes[member].disk, count()

    def before_step(operation, name):
        if next(steps) == step:
            raise Crash

    disk.before_step = before_step


def at_every_disk_step(trial, *, at_least):
    """Run `scenario(step, seed)` until it says that there was no such step. Seeds vary what a crash loses."""
    for step in count():
        if not all(trial(step, seed) for seed in (2 * step, 2 * step + 1)):
            assert step >= at_least
            return


def reconfig(client, *voters, observers=()):
    servers = {member: server_for(member, observer=member in observers) for member in (*voters, *observers)}
    return client.requests.raw(Op.RECONFIG, encode_requests.reconfig(None, None, format_servers(servers), -1))


class Puppet:
    """A peer played by the test, which dials a real member."""

    def __init__(
        self, scenario, member, target, version=m.PROTOCOL_VERSION, oldest_version=m.PROTOCOL_VERSION
    ):
        self._backend, self._target = scenario, target
        self._inbox = Inbox(m.MAX_MESSAGE_BYTES)
        self.heard = []
        self.end = scenario.cluster.network.dial(member, target, self, is_peer=True)
        directory_id = history(scenario, target).membership.directories[member]
        address = str(server_for(member).address).encode()
        epochs = 0, history(scenario, target).current_epoch
        self._status = m.Status(
            0, m.NOBODY, False, False, *epochs, 0, 0, False, directory_id, 1, version, b""
        )
        listeners = scenario.cluster.network.listeners
        if (member, True) not in listeners:  # a leader counts only a process that answers its call
            listeners[member, True] = lambda end: setattr(end, "handler", self)
        self.send(m.Hello(version, member, target, directory_id, 1, True, oldest_version, address))

    def send(self, message):
        self.end.send(m.MESSAGES.frame(message))
        self._backend.run(0.005)

    def join(self, accepted_epoch):
        """With the same history as the member."""
        own = history(self._backend, self._target)
        self.send(m.Join(accepted_epoch, own.current_epoch, own.last_zxid, own.membership.ensemble_id, True))

    def received(self, end, data):
        if end is self.end:
            self.heard += map(m.MESSAGES.parse, self._inbox.frames(data))
        else:
            end.send(m.MESSAGES.frame(self._status))

    def connected(self, end):
        pass

    def closed(self, end, reason):
        pass

"""The state machine by itself, fed with bytes and a made-up clock."""

import contextlib
import random
from math import inf

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from coordkit import errors
from coordkit.base.address import Address
from coordkit.base.model import ACL, Id, Stat
from coordkit.client.core.calls import Dial, HangUp, Hold, Lapse, State
from coordkit.client.core.hosts import parse_hosts
from coordkit.client.core.machine import ClientMachine, ConnectionPhase
from coordkit.client.core.session_lease import SessionLease
from coordkit.wire import decode_replies as replies
from coordkit.wire import jute
from coordkit.wire.codes import Code, Op, Xid
from coordkit.wire.framing import Inbox
from coordkit.wire.handshake import ConnectReply, ConnectRequest
from coordkit.wire.jute import INT, MULTI_END, MULTI_HEADER, REPLY_HEADER, STAT, pack_buffer, pack_text

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=60)
HOSTS = [Address("127.0.0.1", port) for port in (1, 2, 3)]  # never dialled
A_STAT = STAT.pack(*range(11))
CHECKED = MULTI_HEADER.pack(Op.CHECK, False, 0) + MULTI_END


def reply(xid, body=b"", code=0, zxid=1):
    return REPLY_HEADER.pack(16 + len(body), xid, zxid, code) + body


GOODBYE = reply(Xid.EVENT, INT.pack(-1) + INT.pack(0) + pack_text(""))


class Bench:
    """A machine with a 10 s session, and the test in the server's place."""

    def __init__(self):
        self.machine = ClientMachine(HOSTS, 10, random.Random(0).random, randomize_hosts=False)
        self.requests = self.machine.requests
        self.now = 0.0
        self.connect()

    def tick(self):
        self.now = max(self.now, self.machine.deadline)
        self.machine.tick(self.now)
        return self.machine.take_effects()

    def connect(self, timeout_ms=10_000):
        while not any(isinstance(effect, Dial) for effect in self.tick()):
            pass
        self.machine.connection_made(self.now)
        request = ConnectRequest.parse(self.machine.data_to_send(self.now)[4:])
        self.receive(ConnectReply(timeout_ms, 7, bytes(16)).frame())
        return request

    def submit(self, *calls):
        for call in calls:
            self.machine.submit(call, self.now)
        return calls

    def sent(self):
        bodies = Inbox(1 << 30).frames(self.machine.data_to_send(self.now))
        return [(INT.unpack_from(body)[0], INT.unpack_from(body, 4)[0]) for body in bodies]

    def receive(self, data):
        self.machine.receive(data, self.now)
        return self.machine.take_effects()

    def hold(self):
        def confirmation():
            return self.requests.multi([self.requests.check("/held")])

        self.submit(confirmation())
        self.receive(reply(self.sent()[0][0], CHECKED))
        hold = Hold(confirmation, print, inf)
        self.machine.hold(hold)
        return hold


def test_after_a_goodbye_everything_is_sent_again_in_order():
    bench = Bench()
    make = bench.requests
    calls = bench.submit(make.delete("/a"), make.exists("/b"), make.create("/c"))
    bench.receive(reply(bench.sent()[0][0]) + GOODBYE)
    bench.submit(make.delete("/d"))
    bench.connect()
    assert (bench.now, bench.machine.address) == (0, HOSTS[1])
    assert [op for _, op in bench.sent()] == [Op.EXISTS, Op.CREATE, Op.DELETE]
    assert not any(call.error or call.in_doubt for call in calls)


@pytest.mark.parametrize("code", [Code.SESSION_MOVED, Code.SESSION_EXPIRED])
def test_a_write_refused_for_its_session_is_not_in_doubt_but_those_behind_it_are(code):
    bench = Bench()
    refused, behind = bench.submit(bench.requests.delete("/a"), bench.requests.delete("/b"))
    bench.receive(reply(bench.sent()[0][0], code=code))
    bench.connect(timeout_ms=0)
    assert type(refused.error) is errors.SessionExpiredError
    assert type(behind.error) is errors.OutcomeUnknownError


def test_every_host_is_tried_before_any_pause_and_pauses_are_bounded():
    bench, dials = Bench(), []
    for _ in range(91):
        bench.machine.connection_lost(bench.now, "refused")
        bench.tick()
        dials.append((bench.now, bench.machine.address))
    assert dials[:2] == [(0, HOSTS[1]), (0, HOSTS[2])]
    assert len({when for when, _ in dials}) == 31
    assert 0.25 <= dials[-1][0] - dials[-4][0] <= 0.5


def test_an_idle_client_wakes_three_times_a_timeout():
    bench = Bench()
    for _ in range(30):
        assert bench.tick() == []
        assert bench.sent() == [(Xid.PING, Op.PING)]
        bench.receive(reply(Xid.PING))
    assert bench.now == pytest.approx(100)


def test_a_silent_member_is_left_in_time_to_save_a_hold():
    bench = Bench()
    hold = bench.hold()
    while not any(isinstance(effect, HangUp) for effect in bench.tick()):
        bench.sent()
    assert bench.machine.vouches_for(hold, bench.now + 2.5)


def test_only_confirmed_writes_extend_a_hold():
    bench = Bench()
    hold = bench.hold()
    while bench.now < 60:
        assert bench.tick() == []
        bench.receive(b"".join(reply(xid, CHECKED) for xid, _ in bench.sent()))
    confirmed_at = bench.now
    while not any(isinstance(effect, Lapse) for effect in bench.tick()):
        bench.submit(bench.requests.exists("/"))
        bench.receive(b"".join(reply(xid, code=Code.NO_NODE) for xid, _ in bench.sent()))
    assert bench.now == pytest.approx(confirmed_at + 7)
    assert bench.machine.state is State.CONNECTED
    assert not bench.machine.vouches_for(hold, bench.now)


def test_a_hold_that_lapsed_during_a_pause_stays_lost():
    bench = Bench()
    hold = bench.hold()
    bench.tick()
    [(xid, _)] = bench.sent()
    bench.now = 7.5
    assert not bench.machine.vouches_for(hold, bench.now)
    bench.receive(reply(xid, CHECKED))
    assert not bench.machine.vouches_for(hold, bench.now)


@seeded
@given(st.lists(st.floats(0.01, 9), min_size=1, max_size=30), st.floats(0.05, 2.5), st.floats(0, 1))
def test_the_floor_is_never_later_than_a_polling_leader_heard_of_the_session(gaps, period, phase):
    proof, now, activity = SessionLease(), 0.0, []
    proof.connected(0, 10)
    for gap in gaps:
        now += gap
        polls = [((when / period - phase) // 1 + 1 + phase) * period for when in activity]
        assert proof.sending(now) <= max([0, *(poll for poll in polls if poll <= now)]) + 1e-9
        activity.append(now)


def test_a_long_outage_hides_the_zxid_and_syncs_first():
    bench = Bench()
    bench.submit(bench.requests.exists("/"))
    bench.receive(reply(bench.sent()[0][0], A_STAT, zxid=99))
    bench.machine.connection_lost(bench.now, "cut")
    assert bench.connect().last_zxid == 99
    bench.machine.connection_lost(bench.now, "cut")
    bench.now += 30
    bench.submit(bench.requests.exists("/"))
    assert bench.connect().last_zxid == 0
    assert [op for _, op in bench.sent()] == [Op.SYNC, Op.EXISTS]


def every_kind_of_call(make):
    return [
        make.get("/a", print),
        make.get_children_and_stat("/a"),
        make.with_stat(make.create("/a")),
        make.get_acls("/a"),
        make.multi([make.create("/a"), make.set("/a", b"")]),
        make.multi_read([make.get("/a")]),
        make.who_am_i(),
        make.add_auth("digest", "a:b"),
    ]


fragments = st.sampled_from(
    [A_STAT, MULTI_END, CHECKED, pack_text("/a"), *map(INT.pack, (-2, -1, 0, 1, 5, 2**30))]
)
junk = st.lists(fragments | st.binary(max_size=9), max_size=6).map(b"".join)
framed_junk = st.builds(reply, st.integers(-8, 3), junk, st.sampled_from([0, 0, 0, -4, -101, -112, 5]))


@seeded
@given(st.lists(junk | framed_junk, max_size=5), st.integers(0, 7), st.booleans())
def test_junk_costs_at_most_the_connection(pieces, first, in_handshake):
    bench = Bench()
    calls = bench.submit(*every_kind_of_call(bench.requests)[first:])
    bench.sent()
    if in_handshake:
        bench.machine.connection_lost(0, "cut")
        bench.tick()
        bench.machine.connection_made(bench.now)
    for piece in pieces:
        bench.receive(piece)
    while not all(call.done for call in calls):
        bench.tick()
        bench.sent()
        assert bench.now < 30
    assert all(call.error is None or isinstance(call.error, errors.ZookeeperError) for call in calls)
    bench.machine.connection_lost(bench.now, "cut")
    bench.connect()
    assert bench.machine.phase is ConnectionPhase.OPEN


stats = st.builds(Stat, *[st.integers(-(2**31), 2**31 - 1)] * 11)
texts = st.text(max_size=5)
lookalikes = st.lists(st.sampled_from(["abcd", "abcd", "wxyz", "\0\0\0\4", "", "abcdefgh"]), min_size=5)
ids = st.builds(Id, texts, texts)


def pack_names(names):
    return jute.pack_buffers(name.encode() for name in names)


def with_stat(values, pack):
    return st.tuples(values, stats), lambda value: pack(value[0]) + STAT.pack(*value[1])


def pack_sets(results):
    return (
        b"".join(MULTI_HEADER.pack(Op.SET_DATA, False, 0) + STAT.pack(*stat) for stat in results) + MULTI_END
    )


RECORDS = {
    replies.stat: (stats, lambda stat: STAT.pack(*stat)),
    replies.text: (texts, pack_text),
    replies.buffer: (st.binary(), pack_buffer),
    replies.number: (st.integers(0, 2**31 - 1), INT.pack),
    replies.names: (st.lists(texts, max_size=3) | lookalikes, pack_names),
    replies.identities: (
        st.lists(ids, max_size=3),
        lambda found: jute.pack_vector([*map(jute.pack_id, found)]),
    ),
    replies.event: (
        st.tuples(st.just(1), st.just(3), texts),
        lambda e: INT.pack(1) + INT.pack(3) + pack_text(e[2]),
    ),
    replies.multi: (st.lists(stats, max_size=2), pack_sets),
    replies.data_and_stat: with_stat(st.binary(), pack_buffer),
    replies.nullable_data_and_stat: with_stat(st.none() | st.binary(), pack_buffer),
    replies.names_and_stat: with_stat(st.lists(texts, max_size=3), pack_names),
    replies.acl_and_stat: with_stat(
        st.lists(st.builds(ACL, st.integers(0, 31), ids), max_size=2), jute.pack_acl
    ),
}


@pytest.mark.parametrize("decode", RECORDS, ids=lambda decode: decode.__name__)
@settings(seeded, max_examples=12)
@given(data=st.data())
def test_a_decoder_reads_its_record_and_nothing_beyond_it(decode, data):
    values, pack = RECORDS[decode]
    value = data.draw(values)
    record = pack(value)
    surrounded = b"ab" + record + bytes(100)
    assert decode(surrounded, 2, 2 + len(record)) == value
    for cut in range(len(record)):
        with pytest.raises(errors.ProtocolError):
            decode(surrounded, 2, 2 + cut)
        for byte in (b"\x7f", b"\xff"):
            with contextlib.suppress(errors.ProtocolError):  # and no other error
                decode(record[:cut] + byte + record[cut + 1 :], 0, len(record))


def test_replies_may_arrive_byte_by_byte():
    bench = Bench()
    first, second = bench.submit(bench.requests.get("/a"), bench.requests.delete("/b"))
    (one, _), (two, _) = bench.sent()
    for byte in reply(one, pack_buffer(b"data") + A_STAT) + reply(two):
        bench.receive(bytes([byte]))
    assert (first.result(), second.result()) == ((b"data", tuple(range(11))), None)


def test_connect_strings():
    assert parse_hosts(" a, [::1]:7 ,/app/x/") == ([Address("a", 2181), Address("::1", 7)], "/app/x")
    assert parse_hosts(["a:1", "b:2/"]) == ([Address("a", 1), Address("b", 2)], "")
    for bad in ("", "/app", "a:port", "a:1/x/../y"):
        with pytest.raises(errors.ConfigurationError):
            parse_hosts(bad)


def test_attempts_to_connect_get_longer_once_every_host_has_been_too_slow():
    machine, now, allowed = ClientMachine(HOSTS, 12, random.Random(0).random), 0.0, []
    while len(allowed) < 5:
        machine.tick(now)
        dialled = any(isinstance(effect, Dial) for effect in machine.take_effects())
        if dialled:
            allowed.append(machine.deadline - now)
        now = machine.deadline
    assert allowed == pytest.approx([4, 4, 4, 6, 6])


def test_attempts_to_connect_get_longer_although_one_host_refuses():
    machine, now, allowed = ClientMachine(HOSTS, 12, random.Random(0).random), 0.0, []
    while len(allowed) < 9:
        machine.tick(now)
        if any(isinstance(effect, Dial) for effect in machine.take_effects()):
            allowed.append(machine.deadline - now)
            if len(allowed) % 3 == 0:
                machine.connection_lost(now, "connection refused")
        now = machine.deadline
    assert allowed[-1] == pytest.approx(6)

"""Logins in the client's state machine, and steps that block at either end."""

import random
import threading

import anyio
import pytest

import coordkit
from coordkit.base.address import Address
from coordkit.base.sasl.digest_md5 import DigestClient, DigestServer
from coordkit.client.core.calls import State
from coordkit.client.core.machine import ClientMachine, ConnectionPhase
from coordkit.wire.codes import Code, Op
from coordkit.wire.handshake import ConnectReply, ConnectRequest
from coordkit.wire.jute import NULL, REPLY_HEADER, REQUEST_HEADER, pack_buffer
from tests.support.clients import until
from tests.support.kerberos import realm, require_kerberos


class Bench:
    """The test in the server's place."""

    def __init__(self):
        hosts = [Address("127.0.0.1", 1)]  # never dialled
        self.machine = ClientMachine(
            hosts, 10, random.Random(0).random, sasl=lambda _: DigestClient("a", "b", b"c")
        )
        self.now = 0.0

    def greet(self):
        """Returns the session that the client asks for."""
        while self.machine.phase is not ConnectionPhase.DIALING:
            self.now = max(self.now, self.machine.deadline)
            self.machine.tick(self.now)
        self.machine.connection_made(self.now)
        asked = ConnectRequest.parse(self.machine.data_to_send(self.now)[4:]).session_id
        self.machine.receive(ConnectReply(10_000, asked or 7, bytes(16), False).frame(), self.now)
        return asked

    def answer(self, step, code=0):
        sent = self.machine.data_to_send(self.now)
        length, xid, opcode = REQUEST_HEADER.unpack_from(sent)
        assert (opcode, len(sent)) == (Op.SASL, 4 + length)
        body = NULL if code else pack_buffer(step(sent[16:]))
        for byte in REPLY_HEADER.pack(16 + len(body), xid, 0, code) + body:
            self.machine.receive(bytes([byte]), self.now)

    def log_in(self, last_step=None):
        server = DigestServer({"a": "b"}, b"n")
        self.answer(server.step)
        assert self.machine.state is not State.CONNECTED
        self.answer(last_step or server.step)


@pytest.mark.parametrize("proof", [None, b"rspauth=00"])
def test_nothing_is_sent_to_a_server_that_has_not_proved_itself(proof):
    bench = Bench()
    machine = bench.machine
    machine.submit(machine.requests.add_auth("digest", "user:secret"), 0)
    bench.greet()
    bench.log_in(lambda _: proof)
    assert (machine.state, machine.data_to_send(bench.now)) == (State.SUSPENDED, b"")
    assert "did not prove" in str(machine.refusal.error)
    bench.greet()
    bench.log_in()
    assert machine.state is State.CONNECTED
    assert b"user:secret" in machine.data_to_send(bench.now)


def test_failing_logins_do_not_keep_a_session_and_its_locks_alive():
    bench = Bench()
    bench.greet()
    bench.log_in()
    bench.machine.connection_lost(bench.now, "a test")
    for _ in range(1000):
        if not bench.greet():
            break
        bench.answer(None, Code.AUTH_FAILED)
    assert 10 < bench.now < 12
    assert bench.machine.state is State.LOST


async def test_an_embedded_member_that_requires_sasl_still_obeys_its_owner(tmp_path):
    logins = {
        "sasl_users": {"ann": "a"},
        "required_auth": "sasl",
        "super_digests": [coordkit.digest_id(b"s:s").id],
    }
    config = coordkit.MemberConfig(id=1, peers={1: "127.0.0.1:0"}, data_dir=tmp_path / "data", **logins)
    async with coordkit.open_member(config) as member:
        async with member.client(auth_data=[("sasl", "ann:a")]) as zk:
            await zk.create("/a")
        async with member.client(auth_data=[("digest", "s:s")]) as zk:
            with pytest.raises(coordkit.SessionClosedRequireSaslError):
                await zk.get("/a")
        await member.backup(tmp_path / "backup")
    assert (tmp_path / "backup").stat().st_size


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["trio", "asyncio"])
@pytest.mark.parametrize("end", ["KerberosClient", "KerberosServer"])
def test_a_kerberos_step_that_hangs_stalls_nobody_else(tmp_path, monkeypatch, backend, end):
    require_kerberos()
    from coordkit.base.sasl import kerberos

    end = getattr(kerberos, end)
    entered, released, step = threading.Event(), threading.Event(), end.step

    def hanging(self, token):
        entered.set()
        assert released.wait(30)
        return step(self, token)

    async def log_in(hosts):
        options = {"mechanism": "GSSAPI", "keytab": tmp_path / "worker.keytab"}
        async with coordkit.connect(hosts, sasl_options=options, timeout=30) as zk:
            assert coordkit.Id("sasl", "worker/node1") in await zk.who_am_i()
            assert await zk.exists("/meanwhile")

    async def main(hosts):
        async with anyio.create_task_group() as tasks, coordkit.connect(hosts) as other:
            tasks.start_soon(log_in, hosts)
            await until(entered.is_set)
            await other.create("/meanwhile")
            released.set()

    monkeypatch.setattr(end, "step", hanging)
    keys = {"kerberos_keytab": tmp_path / "server.keytab", "kerberos_remove_realm": True}
    config = coordkit.MemberConfig(id=1, peers={1: "127.0.0.1:0"}, data_dir=tmp_path / "data", **keys)
    with realm(tmp_path), coordkit.sync.open_member(config) as member:
        anyio.run(main, member.hosts, backend=backend)
        service = kerberos.KerberosService(keys["kerberos_keytab"], None, True, True)
    names = [service.user_for(name, "zookeeper/a@OURS") for name in ("root/b@OURS", "root/b@THEIRS")]
    assert names == ["root", "root/b@THEIRS"]

"""A blocking client that reaches another process by a fork or a pickle, and one that is dropped."""

import gc
import multiprocessing
import os
import pickle
import threading
import warnings
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import pytest

import coordkit
from tests.support.waiting import eventually

forks = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


def in_child(function):
    context = multiprocessing.get_context("fork")
    results = context.Queue()

    def report():
        try:
            results.put(function())
        except Exception as error:
            results.put(type(error))

    child = context.Process(target=report)
    child.start()
    try:
        return results.get(timeout=30)
    finally:
        child.join(30)


@forks
def test_a_child_has_one_session_of_its_own_and_no_hold(coord_ensemble):
    with coord_ensemble.client() as zk:
        lock, counter = zk.lock("/lock"), zk.counter("/count")
        shares = zk.partitioner("/shares", iter("ab"))
        node = zk.typed("/node", int, default=0)

        @zk.lock("/decorated")
        def add(_):
            counter.add()
            return zk.client_id[0]

        def child():
            with ThreadPoolExecutor(4) as pool:
                [session] = set(pool.map(add, range(8)))
            node.set(7)
            return session, lock.is_acquired, lock.release(), lock.acquire(blocking=False), shares.items

        with lock as held:
            session, *seen = in_child(child)
            assert seen == [False, False, None, ["a", "b"]]
            assert session != zk.client_id[0]
            zk.create("/still-mine", guard=held)
        assert (counter.get(), node.get()) == (8, 7)


@forks
def test_a_child_keeps_logins_and_chroot_and_takes_no_session_over(coord_ensemble):
    with coord_ensemble.client() as zk:
        zk.create("/app")
        left_behind = in_child(lambda: (zk.get("/"), zk.client_id)[1])
    with coordkit.sync.connect(f"{coord_ensemble.hosts}/app", client_id=left_behind) as zk:
        zk.add_auth("digest", "ann:secret")
        zk.set_hosts(coord_ensemble.hosts_of(2))
        zk.create("/private", b"x", acl=coordkit.CREATOR_ALL_ACL)
        data, session = in_child(lambda: (zk.get("/private")[0], zk.client_id))
        assert data == b"x"
        assert session != zk.client_id == left_behind


@forks
def test_what_was_closed_or_begun_in_the_parent_is_not_opened_again(coord_ensemble):
    with coord_ensemble.client() as zk, zk.watch_data("/node") as stream:
        threads = threading.active_count
        assert in_child(lambda: stream.next(1)) is coordkit.ConnectionClosedError
        assert in_child(lambda: (stream.close(), zk.close(), threads())[-1]) == 1
        assert in_child(lambda: (zk.close(), zk.get("/"))) is coordkit.ConnectionClosedError
    assert in_child(lambda: zk.get("/")) is coordkit.ConnectionClosedError


@pytest.mark.slow
def test_recipes_of_an_attached_client_travel_to_spawned_workers(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with coordkit.sync.attach("data") as zk:
        monkeypatch.chdir("/")
        with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
            sums = pool.map(zk.counter("/count").add, [1] * 6, timeout=60)
            assert sorted(sums) == [1, 2, 3, 4, 5, 6]


def test_a_copy_connects_at_first_use_and_closes_quietly_when_dropped(coord_ensemble):
    with coord_ensemble.client() as zk, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        copy, queue = pickle.loads(pickle.dumps((zk, zk.queue("/mail"))))
        queue.put(b"x")
        copy.create("/alive", ephemeral=True)
        assert copy.client_id != zk.client_id
        del copy, queue
        gc.collect()
        eventually(lambda: not zk.exists("/alive", linearizable=True))
        assert zk.queue("/mail").size() == 1
    assert not [warning for warning in caught if "coordkit" in str(warning.message)]


def test_no_pickle_carries_a_password(coord_ensemble, tmp_path):
    with coord_ensemble.client(auth_data=[("digest", "ann:secret")]) as zk, coord_ensemble.client() as later:
        assert later.client_id[1] not in pickle.dumps(later)
        later.add_auth("digest", "ann:secret")
        for thing in zk, zk.lock("/lock"), later:
            with pytest.raises(TypeError, match="would carry a password"):
                pickle.dumps(thing)
    config = coordkit.MemberConfig(id=1, peers={1: "127.0.0.1:0"}, data_dir=tmp_path, sasl_users={"a": "b"})
    with coordkit.sync.attach(config) as zk, pytest.raises(TypeError, match="sasl_users is not pickled"):
        pickle.dumps(zk)


async def test_an_async_client_says_that_it_cannot_be_pickled(coord_sim):
    async with coord_sim.client() as zk:
        with pytest.raises(TypeError, match=r"coordkit\.sync"):
            pickle.dumps(zk.lock("/lock"))


def test_a_dropped_client_is_closed_with_a_warning_once_nothing_works_through_it(coord_ensemble):
    with coord_ensemble.client() as zk:
        dropped = coord_ensemble.client()
        dropped.create("/alive", ephemeral=True)
        holds = [dropped.lock("/lock").acquire()]
        del dropped
        gc.collect()
        assert not zk.lock("/lock").acquire(blocking=False)
        with pytest.warns(ResourceWarning, match="without close"):
            assert holds.pop().release()
            gc.collect()
        eventually(lambda: not zk.exists("/alive", linearizable=True))


def test_a_hold_and_a_runner_keep_a_client_that_nobody_refers_to(coord_ensemble):
    with coord_ensemble.client() as zk, warnings.catch_warnings():
        warnings.simplefilter("error", ResourceWarning)
        taken = threading.Event()
        coord_ensemble.client().lock("/singleton").acquire()
        coord_ensemble.client().queue("/mail").start(lambda item: taken.set())
        gc.collect()
        zk.queue("/mail").put(b"x")
        assert taken.wait(20)
        assert zk.lock("/singleton").contenders()

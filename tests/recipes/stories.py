"""A story for each recipe, with a checker for its guarantee. test_chaos.py plays them."""

import contextlib
import functools
import itertools
from collections import Counter

import anyio

import coordkit
from tests.support.chaos import INTERRUPTIONS, NOT_DONE, CutShortError, Story

UNKNOWN = CutShortError, coordkit.OutcomeUnknownError


class Holding(Story):
    async def prepare(self, zk):
        self.tokens = Counter()

    async def work(self, name, held, limit=1, excluded=None):
        self.check_after_pause(held)
        assert self.inside[name] < limit, f"too many hold {name}"
        assert not self.inside[excluded], f"{name} is held along with {excluded}"
        if limit == 1:
            assert held.token > self.tokens[name], "a token went back"
            self.tokens[name] = held.token
        with self.inside(held, name):
            await self.linger()

    async def act(self, zk, me):
        await self.insist(self.hold, zk, me)


class Lock(Holding):
    async def hold(self, zk, me):
        async with zk.lock("/locks/one") as held:
            await self.work("lock", held)


class LongLine(Lock):
    """Long enough that holders announce their leaving."""

    async def act(self, zk, me):
        async with anyio.create_task_group() as tasks:
            for _ in range(7):
                tasks.start_soon(super().act, zk, me)


class ReadWrite(Holding):
    clients = 4

    async def hold(self, zk, me):
        if me % 2:
            async with zk.write_lock("/rw") as held:
                await self.work("write", held, 1, "read")
        else:
            async with zk.read_lock("/rw") as held:
                await self.work("read", held, self.clients, "write")


class Semaphore(Holding):
    clients = 4

    async def hold(self, zk, me):
        async with zk.semaphore("/pool", max_leases=2) as held:
            await self.work("semaphore", held, 2)


class Lease(Holding):
    async def hold(self, zk, me):
        """The first client gets stuck, once."""
        async with zk.lease("/lease", 1) as held:
            await self.work("lease", held)
            if me == 0 and not self.tokens["stuck"]:
                self.tokens["stuck"] = held.token
                await anyio.sleep(1.001)
                self.check_after_pause(held)
                raise AssertionError("the lease outlasted its duration")


class Election(Holding):
    async def hold(self, zk, me):
        await zk.election("/election", str(me)).run(lambda held: self.work("election", held))


class Fenced(Story):
    """A read and a write under a lock lose no update, even without a block to cancel."""

    async def prepare(self, zk):
        await zk.create("/list")

    async def append(self, zk, me):
        held = await zk.lock("/lock").acquire()
        try:
            data, _ = await zk.get("/list")
            await self.linger()
            await zk.set("/list", data + b"%d" % me, guard=held)
        finally:
            await held.release()

    async def act(self, zk, me):
        await self.insist(self.append, zk, me)

    async def verify(self, zk):
        assert set((await zk.get("/list"))[0]) == set(b"012"), "an update was lost"


class Effects(Story):
    """A write that returns happened once. One that fails did not, unless its error says that nobody knows."""

    async def prepare(self, zk):
        self.allowed = {}

    async def act(self, zk, me):
        for number in (2 * me, 2 * me + 1):
            if number in self.allowed:  # before a kill
                continue
            self.allowed[number] = {0, 1}
            try:
                await self.call(self.write(zk, number))
                self.allowed[number] = {1}
            except UNKNOWN:
                self.allowed[number] = {0, 1}
            except NOT_DONE:
                self.allowed[number] = {0}

    async def verify(self, zk):
        found = Counter(await self.written(zk))
        assert found.keys() <= self.allowed.keys()
        for number, allowed in self.allowed.items():
            assert found[number] in allowed, f"write {number} happened {found[number]} times"


class Counting(Effects):
    async def write(self, zk, number):
        await zk.counter("/counters/one").add(10**number)  # so that the total shows each add by itself

    async def written(self, zk):
        digits = str(await zk.counter("/counters/one").get())[::-1]
        return [number for number, digit in enumerate(digits) for _ in range(int(digit))]


class Typed(Effects):
    async def write(self, zk, number):
        await zk.typed("/typed", list[int], default=[]).update(lambda old: [*old, number])

    async def written(self, zk):
        return await zk.typed("/typed", list[int], default=[]).get()


class Protected(Effects):
    async def write(self, zk, number):
        await zk.create("/made/n-", b"%d" % number, sequence=True, makepath=True, protected=True)

    async def written(self, zk):
        return [int((await zk.get(f"/made/{name}"))[0]) for name in await zk.get_children("/made")]


class Producing(Effects):
    async def write(self, zk, number):
        await zk.queue("/queue").put(b"%d" % number, number % 2)

    async def written(self, zk):
        values, queue = [], zk.queue("/queue")
        while await queue.size():
            async with queue.get() as item:
                values.append(int(item.value))
        return values


class Consuming(Holding):
    """One item is there at the start. The others come while consumers wait."""

    async def prepare(self, zk):
        await super().prepare(zk)
        self.worked, self.acknowledged, self.attempts = set(), set(), Counter()
        await zk.queue("/queue").put(b"a")

    async def direct(self, zk):
        await anyio.sleep(0.2)
        async with self.sim.calm():
            await zk.queue("/queue").put_all([b"b", b"c", b"d"])

    async def hold(self, zk, me):
        with contextlib.suppress(coordkit.LockTimeout):
            while len(self.acknowledged) < 4:
                async with zk.queue("/queue").get(
                    timeout=1 if self.inside[b"d"] or b"d" in self.worked else 40
                ) as item:
                    self.check_after_pause(item)
                    assert item.value not in self.acknowledged, "an item came back"
                    assert item.attempts > self.attempts[item.value]
                    self.attempts[item.value] = item.attempts
                    await self.work(item.value, item)
                    self.worked.add(item.value)
                self.acknowledged.add(item.value)

    async def verify(self, zk):
        await self.hold(zk, None)  # what an outage kept the others from
        assert self.worked == {b"a", b"b", b"c", b"d"}, "an item was lost"
        assert await zk.queue("/queue").size() == 0


class Failing(Holding):
    """Each item ends in one place: acknowledged or dead."""

    async def prepare(self, zk):
        await super().prepare(zk)
        self.worked, self.acknowledged, self.attempts = set(), set(), Counter()
        await zk.queue("/queue").put_all([b"bad", b"flaky"])
        await zk.queue("/queue").put(b"late", delay=0.5)

    async def hold(self, zk, me):
        queue = zk.queue("/queue", attempts=3)
        while await queue.size():
            with contextlib.suppress(coordkit.LockTimeout, ZeroDivisionError):
                async with queue.get(timeout=2) as item:
                    self.check_after_pause(item)
                    assert item.value not in self.acknowledged, "an item came back"
                    assert self.attempts[item.value] < item.attempts <= 3
                    self.attempts[item.value] = item.attempts
                    await self.work(item.value, item)
                    if item.value == b"bad" or (item.value == b"flaky" and item.attempts < 3):
                        raise ZeroDivisionError
                    self.worked.add(item.value)
                self.acknowledged.add(item.value)

    async def verify(self, zk):
        await self.hold(zk, None)
        dead = Counter(item.value for item in await zk.queue("/queue").dead())
        assert set(dead.values()) == {1} and self.acknowledged.isdisjoint(dead), "an item was doubled"
        assert self.worked.union(dead) == {b"bad", b"flaky", b"late"}, "an item was lost"


class RateLimit(Story):
    """A caller passes at some moment of its call, so any three calls span more than a period."""

    async def prepare(self, zk):
        self.calls = []

    async def call_once(self, zk):
        start = anyio.current_time()
        async with zk.rate_limit("/api", 2, per=1):
            self.calls.append((start, anyio.current_time()))

    async def act(self, zk, me):
        for _ in range(2):
            await self.insist(self.call_once, zk)

    async def verify(self, zk):
        for (start, _), (_, end) in itertools.product(self.calls, repeat=2):
            inside = sum(start <= began and ended <= end for began, ended in self.calls)
            assert inside <= 2 * (int(max(0, end - start)) + 1), "too many passed"


class Settling(Story):
    """Clients keep running a recipe until, with no more faults, it has had time to settle."""

    async def prepare(self, zk):
        self.recipes, self.over = {}, False

    async def act(self, zk, me):
        await anyio.sleep(0.1 * me)
        while not self.over:
            self.recipes[me] = recipe = self.recipe(zk, me)
            with contextlib.suppress(CutShortError):
                await self.call(self.run(recipe, me))

    async def direct(self, zk):
        await anyio.sleep(self.seconds)
        async with self.sim.calm():
            await anyio.sleep(1)
            await self.check_settled(zk)
        self.over = True
        for recipe in self.recipes.values():
            recipe.cancel()

    seconds = 1


class Group(Settling):
    def recipe(self, zk, me):
        return zk.group("/group").join(str(me), b"old")

    async def run(self, membership, me):
        async def serve():
            await membership.update(b"new")
            await anyio.sleep_forever()

        await membership.run(serve)

    async def direct(self, zk):
        async with self.sim.calm():
            self.updates = await zk.group("/group").watch().__aenter__()
        try:
            await super().direct(zk)
        finally:
            await self.updates.__aexit__(None, None, None)

    async def check_settled(self, zk):
        everybody = dict.fromkeys("012", b"new")
        assert await zk.group("/group").members() == everybody
        assert len(await zk.get_children("/group")) == self.clients
        while await self.updates.next(1) != everybody:
            pass


class Partitioner(Settling):
    items = "abcde"

    def recipe(self, zk, me):
        return zk.partitioner("/shards", list(self.items), str(me))

    async def run(self, partitioner, me):
        async def work(share):
            self.check_after_pause(share)
            assert self.inside.counts().keys().isdisjoint(share.items), "an item has two owners"
            with self.inside(share, *share.items):
                await anyio.sleep_forever()

        await partitioner.run(work)

    async def check_settled(self, zk):
        assert self.inside.counts() == Counter(self.items)


class Schedule(Settling):
    clients = 2
    seconds = 6

    async def prepare(self, zk):
        await super().prepare(zk)
        self.started = []

    def recipe(self, zk, me):
        return zk.schedule("/job", "*/2 * * * * *", missed="all", attempts=10)

    async def run(self, schedule, me):
        async def job(firing):
            self.check_after_pause(firing.held)
            assert not self.inside["job"], "two firings overlap"
            self.started.append((firing.due.timestamp(), firing.attempt))
            with self.inside(firing.held, "job"):
                await self.linger()

        await schedule.run(job)

    async def check_settled(self, zk):
        await anyio.sleep(4)
        assert len(self.started) >= 2
        for (due, attempt), (next_due, next_attempt) in itertools.pairwise(self.started):
            assert next_due == due + 2 or (next_due == due and next_attempt > attempt), self.started
        history = await self.recipe(zk, None).history()
        assert not [run for run in history if run.error]  # where the job's own assertion would end up


class Steering(Schedule):
    """A paused schedule runs only what is asked for, and that once."""

    def recipe(self, zk, me):
        return zk.schedule("/job", every=2, attempts=10, time_limit=60)

    async def prepare(self, zk):
        await super().prepare(zk)
        await self.recipe(zk, None).pause()
        await self.recipe(zk, None).run_now()

    async def check_settled(self, zk):
        await anyio.sleep(4)
        assert len({due for due, _ in self.started}) == 1, self.started
        status = await zk.schedule("/job").status()
        assert status.last_run.by_hand and status.last_run.outcome in ("done", "abandoned")


class Once(Holding):
    """The first run fails."""

    async def prepare(self, zk):
        await super().prepare(zk)
        self.runs, self.finished, self.succeeded = 0, False, False

    async def hold(self, zk, me):
        once = zk.once("/migrations", key="1")
        with contextlib.suppress(ZeroDivisionError):
            async with once as first:
                if first:
                    self.check_after_pause(once.held)
                    assert not self.succeeded, "it runs after a success"
                    self.runs += 1
                    await self.work("once", once.held)
                    if self.runs == 1:
                        raise ZeroDivisionError
                    self.finished = True
            assert self.finished, "it counts as done, and no run has finished"
            self.succeeded = True

    async def verify(self, zk):
        assert await zk.once("/migrations", key="1").is_done()


class Barrier(Story):
    async def prepare(self, zk):
        self.closed, self.opening = anyio.Event(), False

    async def act(self, zk, me):
        barrier = zk.barrier("/gates/one")
        if me == 0:
            await self.insist(barrier.create)
            self.closed.set()
            await self.linger()
            self.opening = True
            await self.insist(barrier.remove)
        else:
            await self.closed.wait()
            assert await self.insist(barrier.wait) and self.opening, "a waiter passed a closed barrier"


class DoubleBarrier(Story):
    """A party that is interrupted does not come back, so the others may wait in vain."""

    async def prepare(self, zk):
        self.came, self.through, self.interrupted = set(), 0, 0

    async def meet(self, zk, me):
        self.came.add(me)
        async with zk.double_barrier("/rounds", self.clients, timeout=40) as held:
            assert len(self.came) == self.clients, "a party started early"
            with self.inside(held, "round"):
                await self.linger(0.05 * (me + 1))
        assert not self.inside["round"], "a party left early"

    async def act(self, zk, me):
        if me in self.came:  # before a kill
            self.interrupted += 1
            return
        await anyio.sleep(0.05 * me)
        try:
            await self.call(self.meet(zk, me))
            self.through += 1
        except coordkit.LockTimeout:
            pass
        except (CutShortError, *INTERRUPTIONS):
            self.interrupted += 1

    async def verify(self, zk):
        assert self.through == self.clients or self.interrupted


class Streams(Story):
    """Whatever they miss on the way, streams end up at the last value."""

    async def prepare(self, zk):
        await zk.create("/tree")

    async def write(self, zk):
        for name in "abc":
            await zk.ensure_path(f"/tree/{name}/leaf")
            await zk.set("/tree", name.encode())

    async def follow_node(self, zk):
        async with zk.watch_data("/tree") as values, zk.watch_children("/tree") as listings:
            while await values.next() != b"c":
                pass
            while sorted(await listings.next()) != ["a", "b", "c"]:
                pass

    async def follow_tree(self, zk):
        async with zk.watch_tree("/tree") as tree:
            while len(tree.snapshot()) < 7:
                await tree.next()

    async def act(self, zk, me):
        await self.insist([self.write, self.follow_node, self.follow_tree][me], zk)


class Started(Holding):
    """Each runner fails, returns, and then stays. One is stopped on the way, and at last another leads."""

    async def prepare(self, zk):
        await super().prepare(zk)
        self.runners, self.calls = {}, Counter()

    async def lead(self, held, me):
        self.calls[me] += 1
        await self.call(self.work("election", held))  # a cancellation here is one more failure
        if self.calls[me] == 1:
            raise SystemExit
        if self.calls[me] > 2:
            with self.inside(held, "election", me):
                await anyio.sleep_forever()

    async def guarded(self, held, me):
        try:
            await self.lead(held, me)
        except AssertionError as error:  # which a runner would only log
            self.broken = error

    broken = None

    def start(self, zk, me):
        return zk.election("/election").start(self.guarded, me)

    async def act(self, zk, me):
        self.runners[me] = runner = self.start(zk, me)
        if me == 0:
            await anyio.sleep(1)
            await self.insist(runner.stop)

    async def direct(self, zk):
        await anyio.sleep(2)
        async with self.sim.calm():
            await anyio.sleep(5)
            assert self.broken is None, self.broken
            assert [self.runners[me].running for me in range(3)] == [False, True, True]
            self.check_settled()
            for runner in self.runners.values():
                await runner.stop()

    def check_settled(self):
        assert self.inside[1] + self.inside[2] == 1


class StartedShares(Started):
    async def share(self, share, me):
        self.calls[me] += 1
        await self.call(self.linger())
        if self.calls[me] == 1:
            raise OSError
        self.check_after_pause(share)
        if any(self.inside[item] for item in share.items):
            self.broken = "an item has two owners"
        with self.inside(share, *share.items):
            await anyio.sleep_forever()

    def start(self, zk, me):
        return zk.partitioner("/shards", list("abc")).start(functools.partial(self.share, me=me))

    def check_settled(self):
        assert self.inside.counts() == Counter("abc")


class StartedConsumers(Started):
    """One item always fails, and the others are worked on all the same."""

    async def prepare(self, zk):
        await super().prepare(zk)
        self.worked = set()
        await zk.queue("/queue").put_all([b"bad", b"a", b"b", b"c"])

    async def lead(self, item, me):
        await self.call(self.work(item.value, item))
        if item.value == b"bad":
            raise SystemExit
        self.worked.add(item.value)

    def start(self, zk, me):
        return zk.queue("/queue").start(self.guarded, me=me)

    def check_settled(self):
        assert self.worked == {b"a", b"b", b"c"}

    async def verify(self, zk):
        assert await zk.queue("/queue").size() == 1, "the failing item was dropped, or another came back"


STORIES = [
    *(Lock, LongLine, ReadWrite, Semaphore, Lease, Election, Fenced, Counting, Typed, Protected),
    *(Producing, Consuming, Group, Partitioner, Schedule, Once, Barrier, DoubleBarrier, Streams),
    *(Failing, RateLimit, Steering, Started, StartedShares, StartedConsumers),
]

"""Sessions that last as long as their process, in virtual time."""

import pytest

from coordkit.client.core.calls import Hold, State
from coordkit.wire.lasting import LASTING_TIMEOUT_MS, UNSEEN_SECONDS
from tests.support.scenarios import has, running


class Holder:
    """A lone member's client, with a lasting session and a hold."""

    def __init__(self):
        self.scenario = running(1, max_session_timeout=LASTING_TIMEOUT_MS / 1000)
        self.member = self.scenario.cluster.processes[1].member
        self.client = client = self.scenario.client(1, timeout=2)
        self.machine, self.lost, self.promised = client.machine, [], True
        self.machine.asks_to_last, self.machine.still_lasts = True, lambda: self.promised
        self.member.expire_session(self.machine.session_id)  # the next one is asked to last
        self.scenario.until(lambda: self.machine.lasting)
        client.do(client.requests.create("/held", ephemeral=True))
        self.hold = Hold(lambda: client.requests.set("/held", b""), self.lost.append, float("inf"))
        self.machine.hold(self.hold)

    def believes(self):
        return self.machine.vouches_for(self.hold, self.scenario.cluster.scheduler.now)


def test_a_holder_writes_nothing_and_keeps_its_hold_while_the_member_is_down():
    holder = Holder()
    scenario, zxid = holder.scenario, holder.member.history.last_zxid
    scenario.run(60)
    assert holder.member.history.last_zxid == zxid
    scenario.cluster.crash(1)
    scenario.run(600)
    scenario.start(1)
    scenario.until(lambda: holder.machine.state is State.CONNECTED)
    assert holder.believes() and holder.machine.lasting and has(scenario, 1, "/held")


@pytest.mark.parametrize("seen_for", [0, 300])
def test_a_silent_session_lasts_only_while_its_process_is_seen_to_live(seen_for):
    holder = Holder()
    scenario, living = holder.scenario, {holder.machine.session_id}
    holder.member.owner_lives = living.__contains__
    holder.client.die()
    scenario.run(seen_for)
    assert has(scenario, 1, "/held")
    living.clear()
    assert scenario.until(lambda: not has(scenario, 1, "/held")) < UNSEEN_SECONDS + 1


def test_a_broken_promise_ends_the_hold_before_the_client_hears_anything():
    holder = Holder()
    session_id = holder.machine.session_id
    holder.promised = holder.machine.asks_to_last = False
    assert not holder.believes()
    holder.scenario.until(lambda: holder.machine.session_id not in (0, session_id))
    assert holder.lost == ["the directory no longer keeps its session"]
    assert not holder.machine.lasting and holder.machine.timeout == 2

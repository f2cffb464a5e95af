"""What a survey costs. tests/cli/test_top.py has what it finds."""

import pytest

from coordkit.admin.holds import Line, Party
from coordkit.admin.survey import Survey, survey
from tests.support.virtual import in_virtual_time


@pytest.mark.parametrize("extended", [True, False])
def test_many_leaves_and_a_long_queue_cost_no_more_requests(extended, monkeypatch):
    async def story(ensemble):
        async with ensemble.client() as zk, zk.lock("/lock"):
            sent, costs, machine = [], [], zk._session.machine
            submit = type(machine).submit
            monkeypatch.setattr(type(machine), "submit", lambda *args: (sent.append(1), submit(*args))[1])
            await zk.create("/users")
            zk._session.requests.extended = extended
            for _ in range(2):
                await zk.queue("/q").put_all([b""] * 2100)
                async with zk.batch() as batch:
                    for _ in range(2100):
                        batch.create("/users/u", sequence=True)
                sent.clear()
                seen = await survey(zk._session)
                costs.append(len(sent))
            assert seen.queues["/q"].size == 4200 and seen.queues["/q"] == await zk.queue("/q").status()
            assert costs[0] == costs[1] < 30

    in_virtual_time(story)


def test_a_holder_that_was_seen_to_wait_is_no_older_than_that():
    def seen(time, holds):
        return Survey(time, [Line("/a", None, "lock", [Party("/a/n", holds, False, since=100)])])

    waiting, holding, later = seen(5000, False), seen(5010, True), seen(5020, True)
    holding.follow(waiting)
    later.follow(holding)
    assert later.age(later.lines[0].holders[0].since) == 20

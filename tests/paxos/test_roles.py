import pytest

from coordkit.errors import ConfigurationError
from coordkit.paxos import Acceptor, Ballot, Config, Effects, FastClient, Learner, Proposer, Replica, Vote
from coordkit.paxos.messages import Accept, Accepted, Offer, Open, Prepare, Promise, Rejected

CONFIG = Config(acceptors=["a", "b", "c"], proposers=["p"], learners=["l"], round_time=1)
LOW, HIGH, FAST = Ballot(1, "p"), Ballot(2, "p"), Ballot(1, "p", classic=False)


def test_an_acceptor_keeps_its_promise_and_vote_across_a_restart():
    acceptor, vote = Acceptor(CONFIG), Vote(LOW, 0, "red")
    saved = [*acceptor.receive("p", Accept(vote), 0).save, *acceptor.receive("p", Prepare(HIGH, 0), 0).save]
    acceptor = Acceptor(CONFIG, saved)
    assert acceptor.receive("p", Accept(vote), 0) == Effects([("p", Rejected(LOW, HIGH))])
    assert acceptor.receive("p", Prepare(HIGH, 0), 0) == Effects([("p", Promise(HIGH, (vote,)))])
    assert acceptor.receive("p", Prepare(HIGH, 1), 0) == Effects([("p", Promise(HIGH, ()))])


def test_an_acceptor_votes_for_the_first_offer_after_a_ballot_is_opened():
    acceptor = Acceptor(CONFIG)
    acceptor.receive("p", Prepare(FAST, 0), 0)
    for message in Offer("early"), Open(FAST), Offer("first"), Open(FAST), Offer("second"):
        acceptor.receive("p", message, 0)
    assert acceptor.votes == {0: Vote(FAST, 0, "first")}


def test_repeats_strangers_and_other_ballots_do_not_make_a_quorum():
    learner = Learner(CONFIG)
    for sender, ballot in ("a", LOW), ("a", LOW), ("stranger", LOW), ("b", HIGH):
        learner.receive(sender, Accepted(Vote(ballot, 0, None)), 0)
    assert learner.chosen == {}
    learner.receive("c", Accepted(Vote(LOW, 0, None)), 0)
    assert learner.chosen == {0: None}


@pytest.mark.parametrize(("jitter", "quiet_until"), [(0.0, 10.5), (1.0, 11.5)])
def test_an_outbid_proposer_keeps_quiet_for_about_a_round_then_bids_higher(jitter, quiet_until):
    proposer = Proposer("p", CONFIG, lambda: jitter)
    proposer.propose("red", 9)
    proposer.receive("a", Rejected(LOW, Ballot(7, "q")), 10)
    assert not proposer.tick(quiet_until - 0.01).send
    assert proposer.tick(quiet_until).save == [Ballot(8, "p")]


@pytest.mark.parametrize("size", range(1, 20))
def test_two_fast_quorums_and_a_majority_always_meet_and_no_smaller_ones_do(size):
    config = Config(acceptors=map(str, range(size)), proposers=["p"])
    assert 2 * config.fast_quorum + config.majority > 2 * size
    assert 2 * (config.fast_quorum - 1) + config.majority <= 2 * size


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"acceptors": []}, "at least one"),
        ({"acceptors": "abc"}, "list of names"),
        ({"acceptors": ["a", "p"]}, "'p' is used 2 times"),
        ({"round_time": 0}, "round_time"),
        ({"backoff_rounds": float("nan")}, "backoff_rounds"),
    ],
)
def test_a_bad_configuration_is_named(settings, complaint):
    with pytest.raises(ConfigurationError, match=complaint):
        Config(**{"acceptors": ["a"], "proposers": ["p"]} | settings)


def test_a_node_must_be_listed():
    with pytest.raises(ConfigurationError, match="'q' is not among the proposers"):
        Proposer("q", CONFIG, float)
    with pytest.raises(ConfigurationError, match="'p' is not among the learners"):
        FastClient("p", CONFIG)


def test_an_unhashable_value_is_refused_at_once():
    proposer, client, replica = (
        Proposer("p", CONFIG, float),
        FastClient("l", CONFIG),
        Replica("p", CONFIG, float),
    )
    for propose in proposer.propose, client.propose, replica.submit:
        with pytest.raises(TypeError, match="unhashable"):
            propose(["red"], 0)

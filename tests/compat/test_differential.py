"""COORDKIT_DIFFERENTIAL_SEEDS=1000 runs more seeds than usual."""

import os
from collections import Counter

import pytest

from tests.compat import raw as z
from tests.compat.differential import Run
from tests.compat.servers import open_coordkit, open_zookeeper

SEEDS = int(os.environ.get("COORDKIT_DIFFERENTIAL_SEEDS", "20"))
STEPS = 250
NEVER_MS = 10**9

# What the runs must have met, so that agreement means something.
OUTCOMES = {
    z.CREATE: (z.OK, z.BAD_ARGUMENTS, z.INVALID_ACL, z.NO_NODE, z.NO_AUTH, z.NODE_EXISTS, z.EPHEMERAL_PARENT),
    z.DELETE: (z.OK, z.BAD_ARGUMENTS, z.NO_NODE, z.NO_AUTH, z.BAD_VERSION, z.NOT_EMPTY),
    z.SET_DATA: (z.OK, z.BAD_ARGUMENTS, z.NO_NODE, z.NO_AUTH, z.BAD_VERSION),
    z.SET_ACL: (z.OK, z.INVALID_ACL, z.NO_NODE, z.NO_AUTH, z.BAD_VERSION),
    "multi": (z.OK, z.NO_NODE, z.NO_AUTH, z.BAD_VERSION, z.NODE_EXISTS),
    "event": (z.CREATED, z.DELETED, z.CHANGED, z.CHILDREN_CHANGED),
    **dict.fromkeys(
        (z.GET_DATA, z.GET_CHILDREN, z.GET_CHILDREN2, z.GET_ACL, z.COUNT_DESCENDANTS),
        (z.OK, z.NO_NODE, z.NO_AUTH),
    ),
    **dict.fromkeys((z.CHECK_WATCHES, z.REMOVE_WATCHES), (z.OK, z.NO_WATCHER)),
    **dict.fromkeys((z.EXISTS, z.CREATE2, z.CREATE_CONTAINER, z.CREATE_TTL), (z.OK, z.NO_NODE)),
    **dict.fromkeys(
        (z.MULTI_READ, z.ADD_WATCH, z.SET_WATCHES, z.SET_WATCHES2, z.GET_EPHEMERALS, z.WHO_AM_I, z.SYNC),
        (z.OK,),
    ),
}


@pytest.mark.slow
@pytest.mark.java
@pytest.mark.timeout(120 + 10 * SEEDS)
def test_random_requests_get_the_same_answers_as_from_zookeeper(tmp_path):
    seen = Counter()
    with (
        open_zookeeper(tmp_path / "java", reap_ms=NEVER_MS) as theirs,
        open_coordkit(tmp_path / "coordkit", 3, reap_ms=NEVER_MS) as ours,
    ):
        for seed in range(SEEDS):
            Run(seed, theirs.ports[1], list(ours.ports.values()), seen).play(STEPS)
    assert [(op, code) for op, codes in OUTCOMES.items() for code in codes if not seen[op, code]] == []

"""The versions of the rules: what applying a logged request does.

Every batch in the log names the version that it is applied under, so an old log replays as it first ran
(rule 36 of CONTRIBUTING.md).

    1   The first release.
    2   The leader's limits on the tree's size, the depth of paths and the number of sessions.
        A session that reconnects keeps its longer timeout.
        `sasl` ACLs are valid. Quotas are counted, and enforced if the leader says so.
        A session with very many ephemerals ends in several steps.
        A member stops at a command that it cannot read, where 1 skips the rest of the batch.
    3   The writes of extensions.py, with the parents and the outcomes that they keep track of.
        A move back to 2 makes those parents plain nodes, and forgets the outcomes.
        A small multi that adds only ephemeral nodes may take the tree a little past its limit.

To change what a request does, guard the change with `caller.rules >= N` and add a line above. N is
NEWEST_RULES until that version is released; after that, raise NEWEST_RULES. A member keeps every old
version's behaviour, and a snapshot that is taken under a version must open in that version's release.
"""

NEWEST_RULES = 3
EXTENDED_RULES = 3
COMMON_RULES = 2  # every member that speaks the peer protocol can apply these, so none need be asked

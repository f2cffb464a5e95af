"""Fencing tokens outlive the data that they came from."""

import shutil

import pytest

from coordkit import MemberConfig, sync


def test_rule_42_tokens_grow_though_the_directory_is_deleted(tmp_path):
    config, tokens = MemberConfig(id=1, peers={1: "127.0.0.1:0"}, data_dir=tmp_path / "data"), []
    for _ in range(3):
        with sync.open_member(config) as member, member.client() as zk, zk.lock("/job") as held:
            tokens.append(held.token)
        shutil.rmtree(config.data_dir)
    assert 2**56 < tokens[0] < tokens[1] < tokens[2] < 2**63


@pytest.mark.slow
def test_rule_42_tokens_grow_for_attachers_too(tmp_path):
    tokens = []
    for name in "abc":
        with sync.attach(tmp_path / name) as zk, zk.lock("/job") as held:
            tokens.append(held.token)
    assert 2**56 < tokens[0] < tokens[1] < tokens[2]

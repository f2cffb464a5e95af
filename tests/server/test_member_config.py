import json
import subprocess
import sys
from pathlib import Path

import attrs
import pytest

from coordkit import MemberConfig
from coordkit.base.address import Address
from coordkit.errors import ConfigurationError
from coordkit.member.settings import Settings

DIGEST = "super:xQJmxLMiHGwaqBvst5y6rkB6HQs="
PEERS = {1: "a:2888", 2: "b:2888:3888;2181", 3: "[::1]:2888:observer"}


def config(**fields):
    return MemberConfig(**{"id": 1, "peers": PEERS, "data_dir": "/data"} | fields)


def test_peers_are_normalised():
    peers = config().peers
    assert peers[1].address == Address("a", 2888)
    assert peers[2].client_address == Address("b", 2181)
    assert (peers[3].address.host, peers[3].observer) == ("::1", True)


def test_the_client_address_is_the_members_own_or_else_a_free_loopback_port():
    assert config(id=2).client_address == Address("b", 2181)
    assert config().client_address == Address("127.0.0.1", 0)
    assert config(id=2, client_address="0.0.0.0:1").client_address == Address("0.0.0.0", 1)


def test_every_tunable_of_settings_is_a_field_with_the_same_default():
    fields = attrs.fields_dict(MemberConfig)
    for tunable in attrs.fields(Settings):
        if tunable.name not in ("id", "servers", "description", "founding_wait", "discovery", "lone"):
            assert fields[tunable.name].default == tunable.default


def test_the_manual_names_every_field():
    manual = (Path(__file__).parents[2] / "docs" / "configuration.md").read_text(encoding="utf-8")
    assert [name for name in attrs.fields_dict(MemberConfig) if f"`{name}" not in manual] == []


def test_settings_carry_the_fields():
    settings = config(id=2, tick=0.1, join=True, four_letter_words=["*"], super_digests=[DIGEST])._settings()
    assert (settings.id, settings.tick, settings.join) == (2, 0.1, True)
    assert (settings.four_letter_words, settings.super_digests) == ({"*"}, {DIGEST})
    assert settings.servers == config().peers


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("id", 4),
        ("id", "1"),
        ("id", True),
        ("id", []),
        ("peers", {1: "a"}),
        ("peers", {"1": "a:1"}),
        ("peers", ["a:1"]),
        ("peers", {1: "a:1", 2: "a:1"}),
        ("peers", {1: "a:1:observer"}),
        ("data_dir", ""),
        ("data_dir", None),
        ("client_address", "a:70000"),
        ("client_address", 2181),
        ("tick", 0),
        ("tick", float("nan")),
        ("tick", "1"),
        ("sync_limit", 1.5),
        ("snapshots_kept", -1),
        ("min_session_timeout", 61),
        ("max_session_timeout", 1e9),
        ("insecure_peers", "false"),
        ("client_auth", "maybe"),
        ("four_letter_words", [1]),
        ("plain_clients", False),
        ("peer_certificate", "c.pem"),
        ("peer_ca", "c.pem"),
        ("server_certificate", "c.pem"),
        ("secure_client_address", "a:1"),
        ("peer_key_password", 5),
    ],
)
def test_an_error_names_its_field(field, value):
    with pytest.raises(ConfigurationError, match=f"^{field}: "):
        config(**{field: value})


def test_secrets_stay_out_of_reprs_and_errors():
    secret = config(super_digests=[DIGEST], peer_key_password="hunter2", server_key_password="hunter2")
    shown = repr(secret) + repr(secret._settings())
    assert "hunter2" not in shown
    assert DIGEST not in shown
    with pytest.raises(ConfigurationError) as caught:
        config(super_digests=["super:hunter2"])
    assert "hunter2" not in str(caught.value)


def test_a_round_trip_through_json_changes_nothing():
    original = config(
        log_dir="logs",
        key_file="k.pem",
        secure_client_address="[::1]:0",
        server_certificate="s.pem",
        server_key_password="x",
        client_auth="none",
        super_digests=[DIGEST],
        tick=0.25,
    )
    assert MemberConfig.from_dict(json.loads(json.dumps(original.to_dict()))) == original


@pytest.fixture
def environment(monkeypatch):
    monkeypatch.setenv("COORDKIT_ID", "1")
    monkeypatch.setenv("COORDKIT_PEERS", ", ".join(f"{member}={spec}" for member, spec in PEERS.items()))
    monkeypatch.setenv("COORDKIT_DATA_DIR", "/data")
    return monkeypatch


def test_from_env(environment):
    environment.setenv("COORDKIT_TICK", "0.25")
    environment.setenv("COORDKIT_RECONFIG", "False")
    environment.setenv("COORDKIT_FOUR_LETTER_WORDS", "ruok, mntr")
    environment.setenv("COORDKIT_KEY_FILE", "")
    environment.setenv("COORDKIT_HOSTS", "not a member's setting")
    expected = config(id=2, tick=0.25, reconfig=False, four_letter_words={"ruok", "mntr"})
    assert MemberConfig.from_env(id=2) == expected


@pytest.mark.parametrize(
    ("name", "value"),
    [("ID", ""), ("TICK", "fast"), ("JOIN", "perhaps"), ("PEERS", "1=a:1,1=b:1"), ("PEERS", "a:1")],
)
def test_an_error_from_the_environment_names_the_variable(environment, name, value):
    environment.setenv(f"COORDKIT_{name}", value)
    with pytest.raises(ConfigurationError, match=f"^{name.lower()}: .*COORDKIT_{name}"):
        MemberConfig.from_env()


def test_from_toml_takes_paths_from_the_files_directory(tmp_path):
    path = tmp_path / "app.toml"
    path.write_text('\ufeff[app.coord]\nid = 1\ndata_dir = "data"\ntick = 1\npeers = {1 = "a:1"}\n')
    expected = MemberConfig(id=1, peers={1: "a:1"}, data_dir=tmp_path / "data", tick=1)
    assert MemberConfig.from_toml(path, "app.coord") == expected


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('keyfile = "k"', "keyfile: .*did you mean key_file"),
        ("sync_limit = 2.5", "sync_limit: 2.5"),
        ('join = "maybe"', "join: 'maybe'"),
        ("tick = ", "line 4"),
    ],
)
def test_an_error_from_toml_names_the_file_and_the_cause(tmp_path, line, message):
    path = tmp_path / "app.toml"
    path.write_text(f'id = 1\ndata_dir = "d"\npeers = {{1 = "a:1"}}\n{line}\n')
    with pytest.raises(ConfigurationError, match=f"app.toml: .*{message}"):
        MemberConfig.from_toml(path)


def test_a_relative_directory_is_fixed_at_once():
    assert config(data_dir="d").data_dir == Path.cwd() / "d"


def test_starting_a_member_imports_no_heavy_library():
    code = (
        "import sys, coordkit.cli, coordkit.server.zoo_cfg, coordkit.server.tls.contexts; print(*sys.modules)"
    )
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert {"cattrs", "rich", "cryptography"}.isdisjoint(loaded.split())


def test_a_tilde_is_the_home_directory_and_a_coordkit_table_needs_no_naming(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    path = tmp_path / "app.toml"
    path.write_text('name = "app"\n[coordkit]\nid = 1\ndata_dir = "~/data"\npeers = { 1 = "a:2888" }')
    assert (
        MemberConfig.from_toml(path).data_dir == config(data_dir="~/data").data_dir == tmp_path / "home/data"
    )


def test_a_misspelt_variable_is_named_and_the_command_lines_own_are_not(environment, caplog):
    theirs = "HOSTS DIR AUTH AUTH_FILE TIMEOUT TLS KERBEROS PORT SERVICE_HOST PEERS_PORT LOCK_TOKEN"
    for name in ("KEYFILE", "CLIENT_ADRESS", "TIK", *theirs.split()):
        environment.setenv(f"COORDKIT_{name}", "1")
    MemberConfig.from_env()
    assert [record.args for record in caplog.records] == [
        ("COORDKIT_CLIENT_ADRESS", "COORDKIT_CLIENT_ADDRESS"),
        ("COORDKIT_KEYFILE", "COORDKIT_KEY_FILE"),
        ("COORDKIT_TIK", "COORDKIT_TICK"),
    ]

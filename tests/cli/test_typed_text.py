"""Quotes, comments and stray spaces in variables and files never name another directory or user."""

import json

import pytest

import coordkit
from coordkit import ConfigurationError, MemberConfig
from coordkit.server.zoo_cfg import read_zoo_cfg

SLIPS = ['"{}"', "'{}'", "\u201c{}\u201d", "{} # a note", "{}\r", "{} ", " {}", "{}\u00a0", "\ufeff{}"]
VARIABLES = ["$(DATA)/app", "${DATA}/app", "$DATA/app", "/srv/$USER/app", "%DATA%/app"]
PATHS = [slip.format("/var/lib/app") for slip in SLIPS] + VARIABLES


@pytest.fixture
def environment(monkeypatch):
    for name, value in {"ID": "1", "PEERS": "1=127.0.0.1:0", "DATA_DIR": "/var/lib/app"}.items():
        monkeypatch.setenv(f"COORDKIT_{name}", value)
    return lambda name, value: monkeypatch.setenv(f"COORDKIT_{name}", value)


@pytest.mark.parametrize("name", ["DATA_DIR", "LOG_DIR", "KEY_FILE"])
def test_a_members_path_with_a_slip_is_refused(environment, name):
    for text in PATHS:
        environment(name, text)
        with pytest.raises(ConfigurationError, match=f" has .*from COORDKIT_{name}"):
            MemberConfig.from_env()


@pytest.mark.parametrize("name", ["SASL_SUPER_USERS", "FOUR_LETTER_WORDS"])
def test_a_list_may_be_spaced_out_but_not_quoted(environment, name):
    environment(name, " ruok,\n srvr\r")
    assert getattr(MemberConfig.from_env(), name.lower()) == {"ruok", "srvr"}
    for text in ('"ruok,srvr"', "ruok,srvr # a note"):
        environment(name, text)
        with pytest.raises(ConfigurationError, match=f"from COORDKIT_{name}"):
            MemberConfig.from_env()


@pytest.mark.parametrize("text", ["/srv/o'brien/my data", "/srv/c#/app", "/srv/50%/a$b"])
def test_an_odd_path_that_is_meant_is_kept(environment, text):
    environment("DATA_DIR", text)
    assert MemberConfig.from_env().data_dir.as_posix().endswith(text)


def test_a_variable_that_is_overridden_is_not_judged(environment, tmp_path):
    environment("DATA_DIR", '"x"')
    assert MemberConfig.from_env(data_dir=tmp_path).data_dir == tmp_path


def test_a_path_with_a_slip_in_toml_is_refused(tmp_path):
    for text in PATHS:
        (tmp_path / "m.toml").write_text(f'id = 1\npeers = "1=127.0.0.1:0"\ndata_dir = {json.dumps(text)}')
        with pytest.raises(ConfigurationError, match=r"m\.toml: data_dir: .* has "):
            MemberConfig.from_toml(tmp_path / "m.toml")


@pytest.mark.parametrize(
    "line",
    [
        *(f"dataLogDir={text}" for text in VARIABLES),
        'superUser="ann"',
        "SASLAuthenticationProvider.superPassword=made-up # a note",
    ],
)
def test_a_slip_in_zoo_cfg_is_refused(tmp_path, line):
    (tmp_path / "zoo.cfg").write_text(f"dataDir={tmp_path.as_posix()}\nclientPort=2181\n{line}\n")
    with pytest.raises(ConfigurationError, match=line.partition("=")[0]) as refusal:
        read_zoo_cfg(tmp_path / "zoo.cfg")
    assert "made-up" not in str(refusal.value)


def test_a_commands_directory_or_chroot_with_a_slip_is_refused(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, meant in ("COORDKIT_DIR", "data"), ("COORDKIT_HOSTS", "127.0.0.1:1/app"):
        for slip in SLIPS:
            assert name in cli("create", "/a", env={name: slip.format(meant)}, code=2).stderr
    assert not list(tmp_path.iterdir())


def test_an_auth_file_logs_in_as_meant_or_names_the_line(cli, tmp_path):
    with coordkit.sync.open_ensemble(1) as ensemble:

        def run(text, *arguments, code=0):
            (tmp_path / "auth").write_bytes(text.encode())
            return cli(*arguments, "--hosts", ensemble.hosts, "--auth-file", tmp_path / "auth", code=code)

        run("digest:ann:made-up\n", "create", "/own", "x", "--acl", "auth::cdrwa")
        for text in "digest:ann:made-up\n  \n", "\ufeff# ours\r\n\tdigest:ann:made-up\r\n":
            run(text, "get", "/own")
        slips = [slip.format("made-up") for slip in SLIPS if "\r" not in slip]
        for line in [
            *(f"digest:ann:{text}" for text in slips),
            "digest: ann:made-up",
            '"digest:ann:made-up"',
        ]:
            said = run(f"\n{line}\n", "get", "/own", code=2).stderr
            assert "line 2" in said and "made-up" not in said
        arguments = "get", "/own", "--hosts", ensemble.hosts
        assert (
            "COORDKIT_AUTH" in cli(*arguments, env={"COORDKIT_AUTH": "digest:ann:made-up\r"}, code=2).stderr
        )
        cli("ls", "/", "--hosts", ensemble.hosts, "--auth", 'digest:ann:"as typed" ')

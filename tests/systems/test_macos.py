"""What macOS needs, with its behaviour stood in for. tests/disk/test_other_systems.py has its disks."""

import errno
import socket
import types

import pytest

import coordkit
from coordkit.server import ports


@pytest.fixture
def listeners(monkeypatch):
    """Other servers' addresses, under the BSDs' rule: with SO_REUSEADDR, only the same address is refused."""
    taken = set()

    class Probe(socket.socket):
        def bind(self, address):
            if address in taken:
                raise OSError(errno.EADDRINUSE, "Address already in use")

    monkeypatch.setattr(ports, "sys", types.SimpleNamespace(platform="darwin"))
    monkeypatch.setattr(ports, "socket", types.SimpleNamespace(**vars(socket) | {"socket": Probe}))
    return taken


def test_a_member_does_not_start_beside_a_wildcard_listener(listeners, tmp_path):
    listeners.add(("0.0.0.0", 14999))
    config = coordkit.MemberConfig(id=1, peers={1: "127.0.0.1:0;127.0.0.1:14999"}, data_dir=tmp_path)
    with pytest.raises(coordkit.StartupError, match="14999: the port is in use"):
        coordkit.sync.open_member(config)


@pytest.mark.parametrize("ours", ["0.0.0.0", "::"])
def test_a_wildcard_does_not_hide_behind_a_more_exact_listener(listeners, ours):
    listeners.add(("127.0.0.1", 2181))
    with pytest.raises(OSError, match="in use"):
        ports.check_unshared([ours], 2181)


def test_other_addresses_and_ports_are_no_obstacle(listeners):
    listeners.update({("127.0.0.2", 2181), ("0.0.0.0", 2182)})
    ports.check_unshared(["127.0.0.1"], 2181)
    with pytest.raises(OSError, match="in use"):
        ports.check_unshared(["127.0.0.1"], 2182)


def test_a_keytab_is_refused_where_gssapi_has_no_credential_stores(monkeypatch, tmp_path):
    monkeypatch.delattr(pytest.importorskip("gssapi").raw, "acquire_cred_from", raising=False)
    (keytab := tmp_path / "keytab").touch()
    for store in {"keytab": keytab}, {"ticket_cache": "FILE:cache"}:
        with pytest.raises(coordkit.ConfigurationError, match="credential store extension"):
            coordkit.sync.connect("127.0.0.1:1", sasl_options={"mechanism": "GSSAPI", **store})
    config = coordkit.MemberConfig(id=1, peers={1: "127.0.0.1:0"}, data_dir=tmp_path, kerberos_keytab=keytab)
    with pytest.raises(coordkit.ConfigurationError, match="credential store extension"):
        coordkit.sync.open_member(config)

import json
import os
import pty

import pytest
from kazoo.security import make_acl, make_digest_acl


def test_create_set_get_and_rm(area, cli):
    assert cli("create", "/a/b", "één", "-p").stdout == "/a/b\n"
    assert area.get("/a/b")[0] == "één".encode()
    stat = json.loads(cli("set", "/a/b", "two", "--version", 0, "--json").stdout)["stat"]
    assert stat == area.exists("/a/b")._asdict()
    assert cli("get", "/a/b").stdout == "two"
    expected = {"path": "/a/b", "data": "two", "stat": stat, "acl": ["world:anyone:cdrwa"]}
    assert json.loads(cli("get", "/a/b", "--json").stdout) == expected
    assert ["version", "1"] in map(str.split, cli("get", "/a/b", "--stat").stdout.splitlines())
    cli("rm", "/a", "-r")
    assert area.get_children("/") == []


def test_bytes_pass_through_pipes_unchanged(area, cli):
    data = bytes(range(256)) + b"\x1b[31m\r\n"
    cli("create", "/a", "--file", "-", input=data)
    assert cli("get", "/a").stdout_bytes == data == area.get("/a")[0]
    assert "data_base64" in json.loads(cli("get", "/a", "--json").stdout)


def test_kinds_of_node(area, cli):
    cli("create", "/queue", "--container")
    assert cli("create", "/queue/", "-s").stdout == "/queue/0000000000\n"
    assert cli("create", "/queue/job-", "-s", "--ttl", 60).stdout == "/queue/job-0000000001\n"


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        (["get", "/missing"], 3, "/missing"),
        (["ls", "/missing"], 3, "/missing"),
        (["tree", "/missing"], 3, "/missing"),
        (["rm", "-r", "/missing"], 3, "/missing"),
        (["create", "/a"], 4, "exists"),
        (["rm", "/a"], 4, "children"),
        (["set", "/a", "x", "--version", 5], 4, "version"),
        (["create", "/c", "--acl", "nonsense"], 2, "SCHEME:ID"),
        (["create", "/c", "--acl", "nonsense:x:r"], 2, "ACL"),
        (["create", "/c", "x" * 2000, "--max-request-bytes", 1024], 1, "1024"),
    ],
)
def test_a_mistake_is_one_line_and_an_exit_code(area, cli, arguments, code, message):
    area.ensure_path("/a/b")
    (line,) = cli(*arguments, code=code).stderr.splitlines()
    assert message in line


def test_the_root_is_emptied_only_on_purpose(area, cli):
    area.create("/a")
    for path in ("/", "", "//", "a"):
        cli("rm", "-rf", path, code=2)
    cli("set", "/a", code=2)
    assert json.loads(cli("rm", "-f", "/missing", "--json").stdout)["deleted"] is False
    assert area.get_children("/") == ["a"]


def test_ls_and_tree(area, cli):
    area.create("/b/y/z", makepath=True)
    area.create("/b/x", b"123", ephemeral=True)
    area.create("/a", acl=[make_acl("world", "anyone", write=True)])
    assert cli("ls").stdout == "a\nb\n"
    assert json.loads(cli("ls", "/b/", "--json").stdout) == ["x", "y"]
    size, *_, owner, name = cli("ls", "-l", "/b").stdout.splitlines()[1].split()
    assert (size, owner, name) == ("3", hex(area.client_id[0] % 2**64), "x")
    lines = ["/", "├── a  (not readable)", "└── b", "    ├── x", "    └── y", "        └── z"]
    assert cli("tree").stdout.splitlines() == lines
    assert json.loads(cli("tree", "--depth", 2, "--json").stdout) == {
        "/": ["a", "b"],
        "/a": None,
        "/b": ["x", "y"],
    }


def test_credentials_come_from_an_option_a_variable_or_a_file(area, cli, tmp_path):
    cli("create", "/a", "secret", "--acl", "auth::cdrwa", "--auth", "digest:me:p:w")
    area.add_auth("digest", "me:p:w")
    assert area.get_acls("/a")[0] == [make_digest_acl("me", "p:w", all=True)]
    cli("get", "/a", code=5)
    assert cli("get", "/a", env={"COORDKIT_AUTH": "digest:me:p:w"}).stdout == "secret"
    (tmp_path / "auth").write_bytes(b"digest:other:x\r\ndigest:me:p:w\r\n")
    assert cli("get", "/a", "--auth-file", tmp_path / "auth").stdout == "secret"
    assert "hunter2" not in cli("get", "/a", "--auth", "me:hunter2", code=2).output


def test_names_and_data_cannot_drive_a_terminal(area, spawn):
    path = area.create("/[bold]\u202e", b"\x1b]0;title\x07\xc2\x9b\xff\nend")
    shown = ""
    for arguments in (["get", path], ["tree"]):
        screen, terminal = pty.openpty()
        try:
            assert spawn(*arguments, stdout=terminal, stderr=terminal).wait(30) == 0
            os.write(terminal, b"\0")
            while not shown.endswith("\0"):
                shown += os.read(screen, 1 << 16).decode(errors="replace")
            shown += "\n"
        finally:
            os.close(screen)
            os.close(terminal)
    assert "\\x1b]0;title\\x07\\x9b\\xff\r\nend" in shown
    assert "[bold]\\u202e" in shown
    assert "Listing" in shown  # the progress bar

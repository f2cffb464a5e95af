import json
import signal


def test_data_through_deletion_and_creation(area, spawn):
    # A test run in a shell's background would hand down an ignored SIGINT.
    process = spawn("watch", "/a", preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    assert process.stdout.readline() == "/a (absent)\n"
    area.create("/a", b"one\n")
    assert process.stdout.readline() == "/a v0 one\\n\n"
    area.delete("/a")
    assert process.stdout.readline() == "/a (absent)\n"
    process.send_signal(signal.SIGINT)
    assert process.communicate(timeout=20) == ("", "")
    assert process.returncode == 130


def test_children_until_the_reader_leaves(area, spawn):
    process = spawn("watch", "/", "--children", "--json")
    assert json.loads(process.stdout.readline()) == {"path": "/", "children": []}
    area.create("/a")
    assert json.loads(process.stdout.readline())["children"] == ["a"]
    process.stdout.close()
    area.create("/b")
    process.wait(20)
    assert process.stderr.read() == ""


def test_a_subtree(area, spawn):
    area.create("/a/b", b"1", makepath=True)
    process = spawn("watch", "/a", "-r", "-n", 3)
    assert [process.stdout.readline() for _ in range(2)] == ["/a v0 \n", "/a/b v0 1\n"]
    area.delete("/a/b")
    assert process.communicate(timeout=20) == ("/a/b (absent)\n", "")
    assert process.returncode == 0

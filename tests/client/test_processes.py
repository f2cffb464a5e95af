"""The blocking client in a program of its own: fork, Ctrl-C, pauses and the end of the program."""

import contextlib
import signal
import subprocess
import sys
import textwrap

import pytest

import coordkit

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs fork and signals")


@contextlib.contextmanager
def program(hosts, source, timeout=30):
    prelude = f"""
        import coordkit, os, signal, sys
        signal.signal(signal.SIGINT, signal.default_int_handler)
        zk = coordkit.sync.connect({hosts!r}, timeout={timeout}, connect_timeout=20)
    """
    command = [sys.executable, "-u", "-c", textwrap.dedent(prelude) + textwrap.dedent(source)]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, text=True, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def test_a_forked_child_has_no_hold_and_the_session_ends_with_the_parent(hosts, zk):
    source = """
        with zk.lock("/lock") as held:
            if os.fork() == 0:
                try:
                    held.release()
                except coordkit.ConnectionClosedError as error:
                    print("fork" in str(error), held.lost)
                sys.exit()
            print(os.wait()[1])
            zk.create("/mine", ephemeral=True, guard=held)
    """
    with program(hosts, source) as process:
        output, _ = process.communicate(timeout=30)
    assert (output, process.returncode) == ("True True\n0\n", 0)
    assert zk.exists("/mine", linearizable=True) is None


def test_ctrl_c_ends_a_wait_and_leaves_no_node(hosts, zk):
    source = """
        try:
            zk.lock("/lock").acquire()
        except KeyboardInterrupt:
            input()
            print(zk.state)
    """
    with zk.lock("/lock"), zk.watch_children("/lock") as line, program(hosts, source) as process:
        while len(line.next(30)) < 2:
            pass
        process.send_signal(signal.SIGINT)
        assert len(line.next(20)) == 1
        assert process.communicate("\n", timeout=30) == ("CONNECTED\n", "")


@pytest.mark.slow
def test_a_paused_holder_cannot_write_when_it_wakes(hosts, zk):
    source = """
        with zk.lock("/lock") as held:
            print("holding")
            input()
            print(held.lost)
            zk.set("/", b"stale", guard=held)
    """
    with program(hosts, source, timeout=1.5) as process:
        assert process.stdout.readline() == "holding\n"
        process.send_signal(signal.SIGSTOP)
        with zk.lock("/lock", timeout=30):
            process.send_signal(signal.SIGCONT)
            output, errors = process.communicate("\n", timeout=30)
    assert output == "True\n"
    assert "LockLostError" in errors
    assert zk.get("/", linearizable=True)[0] == b""


def test_wait_lost_wakes_a_sleeping_holder(zk):
    with pytest.raises(coordkit.LockLostError), zk.lock("/lock") as held:
        assert held.wait_lost(0.001) is False
        zk.delete(held.path)
        assert held.wait_lost(30) is True


def test_the_blocking_client_has_every_method_of_the_async_one():
    def public(cls):
        return {name for name in dir(cls) if not name.startswith("_")}

    assert public(coordkit.sync.Client) == public(coordkit.Client) ^ {"close", "aclose"}
    for name in public(coordkit.sync) & public(coordkit):
        if isinstance(twin := getattr(coordkit, name), type) and twin.__module__.startswith(
            "coordkit.recipes"
        ):
            assert public(twin) <= public(getattr(coordkit.sync, name)), name


@pytest.mark.parametrize(
    "options", [{"timeout": 0}, {"timeout": float("nan")}, {"tls": "yes"}, {"timeuot": 1}]
)
def test_a_bad_option_is_named(host, options):
    with pytest.raises((coordkit.ConfigurationError, TypeError), match=next(iter(options))):
        coordkit.sync.connect(host, **options)

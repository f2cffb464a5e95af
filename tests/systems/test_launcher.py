"""coordkit's own processes start wherever the application runs, and owe it nothing."""

import os
import shutil
import subprocess
import sys
import sysconfig
import threading
import zipapp
from pathlib import Path

import psutil
import pytest

import coordkit
from coordkit.base import launcher
from tests.support.attached import attachers, member_of

# It takes a folder in TOP, and notes there each time that it is started.
USES_EVERY_PROCESS = """
import os, coordkit
top = os.environ["TOP"]
with open(top + "/starts", "a") as starts:
    starts.write("once")
with coordkit.sync.attach(top + "/attached", connect_timeout=50) as zk:
    assert zk.lock("/job").run_process(["touch", top + "/ran"]) == 0 and os.path.exists(top + "/ran")
config = coordkit.MemberConfig(id=1, peers={1: "127.0.0.1:0"}, data_dir=top + "/child")
with coordkit.sync.open_member(config, process=True) as member:
    member.ready(50)
print("all three work", flush=True)
"""

pytestmark = pytest.mark.skipif(os.name != "posix", reason="its programs need a POSIX system")


@pytest.fixture
def works(tmp_path):
    (tmp_path / "app").mkdir()
    (tmp_path / "app/main.py").write_text(USES_EVERY_PROCESS)

    def works(*command, **variables):
        environment = os.environ | {"TOP": str(tmp_path), **variables}
        done = subprocess.run(
            command, cwd=tmp_path / "app", env=environment, capture_output=True, text=True, timeout=120
        )
        assert "all three work" in done.stdout + done.stderr
        assert (tmp_path / "starts").read_text() == "once"

    with attachers(tmp_path):
        yield works


def plant(folder, *names):
    for name in names:
        (folder / f"{name}.py").write_text("raise SystemExit('a module of the application ran')")


@pytest.mark.parametrize("on_pythonpath", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_no_module_of_the_application_is_imported(works, tmp_path, on_pythonpath):
    """The application's own process has what it needs before these appear."""
    names = ["secrets", "select", "json", "outcome", "psutil", "xxhash"]
    if not on_pythonpath:
        names += ["sitecustomize", "msvcrt"]  # which are looked for, and need not exist
    plant(tmp_path / "app", *names)
    program = "import coordkit, os, outcome, psutil, secrets, sys, xxhash\n"
    program += "coordkit.sync.open_member, coordkit.sync.attach, sys.path.insert(0, os.getcwd())\n"
    if on_pythonpath:
        program += "os.environ['PYTHONPATH'] = sys.path[0]\n"
    works(sys.executable, "-Pc", program + USES_EVERY_PROCESS)


@pytest.mark.slow
def test_as_a_module_on_pythonpath_beside_a_sitecustomize_and_a_resource(works, tmp_path):
    plant(tmp_path / "app", "resource")
    (tmp_path / "app/sitecustomize.py").write_text(f"open({str(tmp_path / 'runs')!r}, 'a').write('once')")
    works(sys.executable, "-m", "main", PYTHONPATH=".")
    assert (tmp_path / "runs").read_text() == "once"


@pytest.mark.slow
def test_in_a_zipapp(works, tmp_path):
    source = tmp_path / "source"
    shutil.copytree(Path(coordkit.__file__).parent, source / "coordkit", ignore=lambda *_: ["__pycache__"])
    check = "import coordkit; assert 'app.pyz' in coordkit.__file__"
    (source / "__main__.py").write_text(check + USES_EVERY_PROCESS)
    zipapp.create_archive(source, tmp_path / "app.pyz")
    # Without `site`, the archive has the only coordkit that the application can see.
    works(sys.executable, "-S", tmp_path / "app.pyz", PYTHONPATH=sysconfig.get_path("platlib"))


@pytest.mark.slow
def test_without_a_shell(works):
    hide = ["unshare", "-rm", "sh", "-c", 'mount --bind /dev/null /bin/sh && exec "$@"', "-"]
    if not shutil.which("unshare") or subprocess.run([*hide, "true"], capture_output=True).returncode:
        pytest.skip("it needs a mount namespace")
    works(*hide, sys.executable, "main.py")


@pytest.mark.slow
def test_under_uwsgi(works, tmp_path):
    uwsgi = Path(sys.executable).with_name("uwsgi")
    if not (uwsgi.exists() or os.environ.get("COORDKIT_REQUIRE_UWSGI")):
        pytest.skip("it needs `make install-uwsgi`")
    (tmp_path / "app/main.py").write_text(USES_EVERY_PROCESS + "os._exit(0)")
    options = ["--enable-threads", "--need-app", "--virtualenv", sys.prefix, "--socket", tmp_path / "s"]
    works(uwsgi, *options, "--wsgi-file", "main.py")


@pytest.mark.slow
def test_in_a_pyinstaller_build(works, tmp_path):
    """One file is the harder kind: its unpacked copy goes when the application ends."""
    pytest.importorskip("PyInstaller")
    unused = ["cryptography", "gssapi", "gevent", "hypothesis", "pydantic", "pytest", "rich", "setuptools"]
    subprocess.run(
        [sys.executable, "-m", "PyInstaller", "--onefile", "--log-level=ERROR", "main.py"]
        + [f"--exclude-module={name}" for name in unused],
        cwd=tmp_path / "app",
        env=os.environ | {"PYINSTALLER_CONFIG_DIR": str(tmp_path)},
        check=True,
        timeout=150,
    )
    works(tmp_path / "app/dist/main")


@pytest.mark.parametrize(
    ("lies", "cause"),
    [
        ({"frozen": True}, "frozen application without coordkit's hook"),
        (
            {"executable": "/opt/host", "exec_prefix": "/nowhere", "base_exec_prefix": "/nowhere"},
            "embedded in /opt/host, and there is no /nowhere/bin/python3",
        ),
    ],
)
def test_where_no_python_can_be_started_that_is_said_at_once(monkeypatch, tmp_path, lies, cause):
    for name, value in lies.items():
        monkeypatch.setattr(sys, name, value, raising=False)
    with pytest.raises(coordkit.StartupError, match=cause):
        coordkit.sync.attach(tmp_path)
    with pytest.raises(coordkit.StartupError, match=cause):
        config = coordkit.MemberConfig(id=1, peers={1: "127.0.0.1:0"}, data_dir=tmp_path)
        coordkit.sync.open_member(config, process=True).ready(20)
    with coordkit.sync.open_ensemble(1) as ensemble, ensemble.client() as zk, zk.lock("/taken") as held:
        with pytest.raises(coordkit.StartupError, match=cause):
            zk.lock("/taken").run_process(["true"])
        assert not held.lost


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_fork_waits_until_the_start_has_closed_what_it_opened(monkeypatch):
    events, real = [], subprocess.Popen

    def fork():
        if (child := os.fork()) == 0:
            os._exit(0)
        events.append("forked")
        os.waitpid(child, 0)

    def start_slowly(*arguments, **options):
        forker.start()
        forker.join(0.2)
        events.append("started")
        return real(*arguments, **options)

    forker = threading.Thread(target=fork)
    monkeypatch.setattr(subprocess, "Popen", start_slowly)
    watchdog, line = launcher.start_with_line("coordkit.base.watchdog", [str(os.getpid())])
    with watchdog, line:
        forker.join(20)
    assert events == ["started", "forked"]


HABITS = """
import os, psutil, resource
os.nice(5)
psutil.Process().ionice(psutil.IOPRIO_CLASS_IDLE)
resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 30, resource.RLIM_INFINITY))
resource.setrlimit(resource.RLIMIT_NOFILE, (128, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
resource.setrlimit(resource.RLIMIT_CPU, (500, 1000))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux shows another process's limits")
def test_the_member_sheds_its_starters_habits_or_else_names_them_and_makes_way(tmp_path):
    with attachers(tmp_path) as start:
        starter = start("print(); sys.stdin.read()", before=HABITS, stderr=subprocess.PIPE)
        starter.stdout.readline()
        member = member_of(tmp_path)
        assert member.rlimit(psutil.RLIMIT_FSIZE)[0] == psutil.RLIM_INFINITY
        assert member.rlimit(psutil.RLIMIT_NOFILE)[0] > 128
        assert member.rlimit(psutil.RLIMIT_CPU)[0] == 1000
        assert member.ionice().ioclass != psutil.IOPRIO_CLASS_IDLE
        with coordkit.sync.attach(tmp_path) as zk, zk.lock("/job") as held:
            kept = starter.stderr.readline().rpartition(":")[2]
            assert "ulimit -t" in kept and "ulimit -f" not in kept
            assert ("nice" in kept) == (member.nice() > 0)
            assert member.nice() <= 0 or os.geteuid() != 0
            starter.communicate(timeout=20)
            assert member_of(tmp_path, other_than=member).rlimit(psutil.RLIMIT_CPU)[1] == psutil.RLIM_INFINITY
            zk.create("/after", guard=held)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="it is for containers")
@pytest.mark.parametrize("shell", ["sh", "busybox"])
def test_the_entrypoint_waits_for_the_member(tmp_path, shell):
    if not (program := shutil.which(shell)):
        pytest.skip(f"it needs {shell}")
    (tools := tmp_path / "bin").mkdir()
    (tools / "sh").symlink_to(program)
    (tools / "sleep").symlink_to(program if shell == "busybox" else shutil.which("sleep"))
    script = Path(__file__).parents[2] / "recipes/deploy/entrypoint.sh"
    application = "import coordkit; coordkit.sync.attach('data').close(); exit(3)"
    command = [tools / "sh", script, sys.executable, "-c", application]
    environment = {"PATH": str(tools), "COORDKIT_DATA_DIR": "data"}
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, timeout=60)
    assert (done.returncode, done.stderr) == (3, b"")
    assert "nobody is attached" in (tmp_path / "data/member.log").read_text()

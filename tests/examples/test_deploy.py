"""The commands, settings and probes in recipes/deploy/, on real processes. No cluster runs them."""

import contextlib
import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import psutil
import pytest
import yaml

from coordkit import sync
from coordkit.server.tls.keygen import write_key_file
from tests.support.attached import attachers, members_of
from tests.support.dns import FakeDns
from tests.support.processes import PortReservations
from tests.support.waiting import eventually

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "recipes/deploy"
NAME = "app.test"
IPS = [f"127.0.0.{n}" for n in (11, 12, 13)]

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux answers on all of 127.0.0.x")


class Plan(NamedTuple):
    command: list[str]
    environment: dict[str, str]
    probe: list[str]
    grace: float
    name: str = "no name"  # that DNS answers for
    lists_unready: bool = True
    starts_together: bool = True


def image_command():
    lines = dict(re.findall(r"^(ENTRYPOINT|CMD) (.*)", (DEPLOY / "Dockerfile").read_text(), re.M))
    return json.loads(lines["ENTRYPOINT"]) + json.loads(lines["CMD"])


def manifests(name="kubernetes.yaml"):
    return {item["kind"]: item for item in yaml.safe_load_all((DEPLOY / name).read_text())}


def job_pod(name):
    found = manifests(name)
    return (found.get("Job") or found["CronJob"]["spec"]["jobTemplate"])["spec"]["template"]


def kubernetes():
    service, replicas = manifests()["Service"], manifests()["StatefulSet"]["spec"]
    pod = replicas["template"]["spec"]
    (container,) = pod["containers"]
    assert replicas["replicas"] == len(IPS) and service["spec"]["clusterIP"] == "None"
    return Plan(
        image_command(),
        {entry["name"]: entry["value"] for entry in container["env"] if "value" in entry},
        container["readinessProbe"]["exec"]["command"],
        pod["terminationGracePeriodSeconds"],
        service["metadata"]["name"],
        service["spec"].get("publishNotReadyAddresses", False),
        replicas.get("podManagementPolicy") == "Parallel",
    )


def compose():
    ((name, service),) = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"].items()
    assert service["deploy"]["replicas"] == len(IPS)
    grace = float(service["stop_grace_period"].removesuffix("s"))
    return Plan(image_command(), service["environment"], service["healthcheck"]["test"][1:], grace, name)


def systemd():
    lines = re.findall(r"^(\w+)=(.*)", (DEPLOY / "coordkit.service").read_text(), re.M)
    environment = dict(value.split("=", 1) for key, value in lines if key == "Environment")
    (probe,) = re.findall(r"^coordkit status --ready .*", (ROOT / "docs/deployment.md").read_text(), re.M)
    probe = shlex.split(probe.replace("192.0.2.11", "$(POD_IP)"), comments=True)
    return Plan(dict(lines)["ExecStart"].split(), environment, probe, float(dict(lines)["TimeoutStopSec"]))


class Replica:
    """A machine or container: a directory for its files, and a loopback address."""

    def __init__(self, plan, directory, ip, port, web_port):
        self.plan, self.shared, self.ip, self.port = plan, directory, ip, port
        self.data, self.web_port = directory / ip, web_port
        self.environment = {
            **os.environ,
            **{name: self.here(value) for name, value in plan.environment.items()},
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            "HOST": "127.0.0.1",
            "PORT": str(web_port),
            "PYTHONPATH": f"{directory}:{ROOT}",
            "TEST_DNS_FILE": str(directory / "dns.json"),
        }
        assert re.fullmatch(rf"(({NAME}|127\.0\.0\.\d+):{port},?)+", self.environment["COORDKIT_DISCOVER"])

    def here(self, text):
        for theirs, ours in {
            f"{self.plan.name}:": f"{NAME}:",
            ":2888": f":{self.port}",
            "$(POD_IP)": self.ip,
            "192.0.2.": "127.0.0.",
            "/var/lib/app": self.data,
            "/etc/app": self.shared,
            "/backups": self.shared / "backups",
            "/opt/app/bin/": "",
        }.items():
            text = text.replace(theirs, str(ours))
        return text

    def start(self):
        with open(self.shared / f"{self.ip}.log", "ab") as log:
            self.process = self._popen(self.plan.command, stdout=log, stderr=log, process_group=0)

    def _popen(self, command, **options):
        return subprocess.Popen(list(map(self.here, command)), cwd=DEPLOY, env=self.environment, **options)

    def run(self, *command):
        with self._popen(command) as process:
            return process.wait(60)

    def run_job(self, name, **edits):
        """A manifest's Job on this replica's volume, with only the Job's own settings."""
        (container,) = job_pod(name)["spec"]["containers"]
        command = container["command"]
        for old, new in edits.items():
            command = [word.replace(old, new) for word in command]
        environment = {
            key: value for key, value in self.environment.items() if not key.startswith("COORDKIT_")
        }
        environment |= {entry["name"]: self.here(entry["value"]) for entry in container["env"]}
        subprocess.run(list(map(self.here, command)), env=environment, timeout=60, check=True)

    def is_ready(self):
        assert self.process.poll() is None
        return self.run(*self.plan.probe) == 0

    def listening(self):
        processes = [psutil.Process(self.process.pid), *members_of(self.data)]
        processes += processes[0].children(recursive=True)
        ports = set()
        for process in processes:
            with contextlib.suppress(psutil.NoSuchProcess):  # such as the member's launcher
                ports |= {s.laddr.port for s in process.net_connections() if s.status == psutil.CONN_LISTEN}
        return ports

    def stop(self):
        self.process.terminate()
        assert self.process.wait(self.plan.grace) == 0

    def kill(self):
        if self.process.poll() is None:
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait(30)
        print((self.shared / f"{self.ip}.log").read_text())


@contextlib.contextmanager
def site(plan, directory, monkeypatch):
    """Yields an ExitStack, the peer port, and replicas that are not yet started."""
    write_key_file(directory / "ensemble.pem")
    (directory / "sitecustomize.py").write_text("import tests.support.serve_with_dns as dns\ndns.install()")
    (directory / "dns-1.dist-info").mkdir()  # or a member's launcher leaves the folder out
    FakeDns(monkeypatch).names[NAME] = IPS
    (directory / "dns.json").write_text(json.dumps({NAME: IPS} if plan.lists_unready else {}))
    with contextlib.ExitStack() as stack:
        ports = stack.enter_context(contextlib.closing(PortReservations()))
        port = ports.take()
        stack.enter_context(attachers(directory))
        yield stack, port, [Replica(plan, directory, ip, port, ports.take()) for ip in IPS]


@pytest.mark.slow
@pytest.mark.timeout(180)
@pytest.mark.parametrize("read", [kubernetes, compose, systemd])
def test_a_first_boot_and_a_restart(tmp_path, monkeypatch, read):
    with site(plan := read(), tmp_path, monkeypatch) as (stack, port, replicas):
        first, second, _ = replicas
        for replica in replicas:
            replica.start()
            stack.callback(replica.kill)
            eventually(replica.listening if plan.starts_together else replica.is_ready, "its start")
            assert replica is not first or not first.is_ready()
        zk = stack.enter_context(
            sync.connect(f"{NAME}:{port}", key_file=tmp_path / "ensemble.pem", timeout=40)
        )
        for replica in replicas:
            eventually(replica.is_ready, "a first boot")
            assert replica.listening() - {replica.web_port} == {port}

        if "app.py" in plan.command:
            eventually(
                lambda: zk.exists("/job") and len(zk.get_children("/job")) == 3, "every replica to stand"
            )

        with zk.lock("/held") as held:
            first.stop()
            logs = *first.data.rglob("member.log"), tmp_path / f"{first.ip}.log"
            assert any("stopping, as asked" in log.read_text() for log in logs)
            eventually(second.is_ready, "the others to stay ready")
            if read is kubernetes:  # once is enough
                (migration := zk.once("/migrations", key="0001")).forget()
                with migration:
                    first.start()
                    eventually(lambda: second.run("coordkit", "status") == 0, "the whole ensemble")
                    eventually(lambda: first.run("coordkit", "status", "--ready") == 0, "its member")
                    assert not first.is_ready(), "a rollout would go on to the next pod"
                eventually(first.is_ready, "the application, after the migration")
            zk.set("/held", b"throughout", guard=held)


@pytest.mark.slow
@pytest.mark.timeout(240)
def test_the_jobs_back_up_recover_and_restore(tmp_path, monkeypatch):
    (tmp_path / "backups").mkdir()
    with site(kubernetes(), tmp_path, monkeypatch) as (_, port, replicas):
        first, second, third = replicas

        @contextlib.contextmanager
        def scaled_up():
            with contextlib.ExitStack() as pods:
                pods.enter_context(attachers(tmp_path))
                for replica in replicas:
                    replica.start()
                    pods.callback(replica.kill)
                for replica in replicas:
                    eventually(replica.is_ready, "a start")
                with sync.connect(f"{first.ip}:{port}", key_file=tmp_path / "ensemble.pem", timeout=40) as zk:
                    yield zk
            eventually(lambda: not members_of(tmp_path))

        with scaled_up() as zk:
            zk.create("/saved")
            first.run_job("backup.yaml")
            zk.create("/later")
        shutil.rmtree(third.data)
        first.run_job("recover.yaml", recover="check")
        first.run_job("recover.yaml")
        for replica in (second, third):
            replica.run_job("recover.yaml", recover="set-aside")
        with scaled_up() as zk:
            assert zk.exists("/later")
        for replica in replicas:
            replica.run_job("recover.yaml", recover="set-aside")
        (backup,) = (tmp_path / "backups").iterdir()
        first.run_job("restore.yaml", DAY=backup.stem)
        with scaled_up() as zk:
            assert zk.exists("/saved") and not zk.exists("/later")


@pytest.mark.parametrize("name", ["backup.yaml", "recover.yaml", "restore.yaml"])
def test_a_job_has_the_replicas_user_and_volumes_and_is_not_one_of_them(name):
    replicas, job = manifests()["StatefulSet"], job_pod(name)
    pod, (claim,) = replicas["spec"]["template"]["spec"], replicas["spec"]["volumeClaimTemplates"]
    (theirs,), (own,) = pod["containers"], job["spec"]["containers"]
    assert "metadata" not in job and job["spec"]["securityContext"] == pod["securityContext"]
    assert own["image"] == theirs["image"] and all(entry in theirs["env"] for entry in own["env"])
    claims = {
        "data": f"{claim['metadata']['name']}-{replicas['metadata']['name']}-0",
        "backups": manifests("backup.yaml")["PersistentVolumeClaim"]["metadata"]["name"],
    }
    volumes = [{"name": key, "persistentVolumeClaim": {"claimName": value}} for key, value in claims.items()]
    assert all(volume in volumes + pod["volumes"] for volume in job["spec"]["volumes"])
    assert {mount["name"] for mount in own["volumeMounts"]} == {v["name"] for v in job["spec"]["volumes"]}
    assert all(mount in theirs["volumeMounts"] for mount in own["volumeMounts"] if mount["name"] != "backups")


def test_the_manifests_select_the_same_pods():
    service, replicas, budget = (
        manifests()[k]["spec"] for k in ("Service", "StatefulSet", "PodDisruptionBudget")
    )
    labels = replicas["template"]["metadata"]["labels"]
    assert (
        service["selector"]
        == replicas["selector"]["matchLabels"]
        == budget["selector"]["matchLabels"]
        == labels
    )
    assert replicas["serviceName"] == manifests()["Service"]["metadata"]["name"]
    assert 2 * (replicas["replicas"] - budget["maxUnavailable"]) > replicas["replicas"]


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="it needs systemd's tools")
def test_systemd_can_read_the_unit(tmp_path):
    unit = tmp_path / "coordkit.service"
    unit.write_text(
        (DEPLOY / unit.name).read_text().replace("/opt/app/bin", str(Path(sys.executable).parent))
    )
    result = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, timeout=50, check=False)
    assert result.returncode == 0 and unit.name.encode() not in result.stderr, result.stderr


@pytest.mark.parametrize("name", ["kubernetes.yaml", "compose.yaml", "coordkit.service"])
def test_the_guide_links_to_the_file(name):
    assert (DEPLOY / name).exists()
    assert f"](../recipes/deploy/{name})" in (ROOT / "docs/deployment.md").read_text()

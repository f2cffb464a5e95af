from tests.support.waiting import eventually


def test_a_key_runs_until_it_has_succeeded(area, cli, tmp_path):
    def run(key, exit_with, code, *options):
        script = f'echo "$1" >> "$0"; exit {exit_with}'
        cli(
            "lock",
            "/job",
            "--once",
            key,
            *options,
            "--",
            "sh",
            "-c",
            script,
            tmp_path / "log",
            key,
            code=code,
        )

    run("2030/01/01", 3, 3)
    run("2030/01/01", 0, 0)
    run("2030/01/01", 3, 0)
    with area.Lock("/job"):  # another key waits for the lock, and one that is done does not
        run("2030/01/02", 0, 75, "--wait", 0)
        run("2030/01/01", 3, 0, "--wait", 0)
    run("2030/01/02", 0, 0, "--forget-after", 0.001)
    assert (tmp_path / "log").read_text().split() == ["2030/01/01", "2030/01/01", "2030/01/02"]
    run("2030/01/03", 0, 0, "--forget-after", 3600)
    eventually(lambda: sorted(area.get_children("/job/done")) == ["2030%2F01%2F01", "2030%2F01%2F03"])


def test_mistakes_are_refused(cli):
    assert "is empty" in cli("lock", "/job", "--once", "", "--", "true", code=2).stderr
    assert "needs --once" in cli("lock", "/job", "--forget-after", 1, "--", "true", code=2).stderr
    assert "Curator" in cli("lock", "/job", "--once", "a", "--compat", "curator", "--", "true", code=2).stderr

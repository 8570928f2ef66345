"""The commands as an operator uses them, also wrongly."""

import csv
import io
import json
import os
import pty
import re
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from harness import PUPPET, ROUNDEL, until


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def test_a_timed_out_wait_and_rm_leave_a_live_run_alone(lab):
    lab.job(rounds=2)
    server = lab.serve()
    lab.puppet("a", gate="go").await_output("train 1")
    lab.roundel("wait", "run", "--timeout", "1s", status=3)
    lab.roundel("rm", "run", status=2)
    (lab.folder / "go").touch()
    lab.roundel("wait", "run")
    lab.roundel("rm", "run")
    server.finish()
    assert not lab.dir.exists()


def test_a_folder_that_is_no_run_is_neither_used_nor_removed(lab):
    lab.job(rounds=1)
    lab.dir.mkdir()
    (lab.dir / "thesis.tex").write_text("years of work")
    lab.roundel("rm", "run", status=2)
    lab.roundel("serve", "job.yaml", "--dir", "run", status=2)
    assert os.listdir(lab.dir) == ["thesis.tex"]


@pytest.mark.parametrize("words", [["check"], ["serve"], ["run"], ["invite", "a"]])
@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"qourum": 3}, 'job.yaml:4: unknown key "qourum"; did you mean "quorum"?'),
        ({"model": "missing.safetensors"}, "missing.safetensors"),
        ({"model": "job.yaml"}, "job.yaml"),
    ],
)
def test_a_bad_job_makes_nothing(lab, words, keys, message):
    lab.job(rounds=1, **keys)
    command = ["--", PUPPET] if words == ["run"] else []
    assert message in lab.roundel(words[0], "job.yaml", *words[1:], *command, status=2).stderr
    assert os.listdir(lab.folder) == ["job.yaml"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["invite", "job.yaml", "../a"], "cannot name a site"),
        (["invite", "job.yaml", "a", "--address", "::1:7443"], "[::1]:"),
        (["invite", "job.yaml", "a", "--ca", "job.yaml"], "certificate"),
        (["serve", "job.yaml", "--listen", "::1:7443"], "[::1]:"),
        (["serve", "job.yaml", "--plain"], "--listen"),
        (["run", "job.yaml"], "-- python train.py"),
        (["run", "job.yaml", "--", "pyhton", "train.py"], "pyhton"),
        (["site", "job.yaml", "--data", "job.yaml"], "invite"),
    ],
)
def test_a_wrong_call_makes_nothing(lab, words, message):
    lab.job(rounds=1)
    assert message in lab.roundel(*words, status=2).stderr
    assert os.listdir(lab.folder) == ["job.yaml"]


def test_a_port_in_use_is_named_and_makes_nothing(lab):
    lab.job(rounds=1)
    with socket.create_server(("127.0.0.1", lab.port)):
        assert f"127.0.0.1:{lab.port}" in lab.serve().finish(status=2)
    assert not lab.dir.exists()


def test_a_second_coordinator_is_refused_and_changes_nothing(lab):
    lab.job(rounds=1)
    first = lab.serve()
    first.await_output("listening")
    first.signal(signal.SIGSTOP)
    before = snapshot(lab.dir)
    output = lab.serve().finish(status=2)
    assert str(first.pid) in output
    assert f"127.0.0.1:{lab.port}" in output
    assert str(first.pid) in lab.run(status=2).stderr
    assert snapshot(lab.dir) == before


def test_ipv6_works_in_brackets(lab):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("this machine has no IPv6 loopback")
    lab.job(rounds=1)
    lab.invite("a", "--address", f"https://[::1]:{lab.port}")
    server = lab.serve("--listen", f"[::1]:{lab.port}")
    lab.puppet("a").finish()
    server.finish()


def test_a_revoked_site_is_shut_out_of_a_live_run(lab):
    lab.job(rounds=2, sites=2)
    server = lab.serve()
    lab.puppet("a", gate="go", gated=2)
    revoked = lab.puppet("b")
    until(lambda: lab.status()["round"] == 1 and lab.status()["waiting_for"] == ["a"], "b's update")
    lab.roundel("revoke", "run", "b")
    assert "revoked" in revoked.finish(status=2)
    assert "revoked" in lab.puppet("b").finish(status=2)
    (lab.folder / "go").touch()
    server.finish()
    assert lab.status()["rounds"][1]["excluded"] == {"b": "its invite was revoked"}


def test_the_newest_process_and_the_newest_invite_win(lab):
    lab.job(rounds=1, sites=2)
    server = lab.serve()
    oldest = lab.puppet("a")
    oldest.await_output("joined")
    older = lab.puppet("a")
    assert "newer process" in oldest.finish(status=2)
    lab.invite("a")
    assert "replaced" in older.finish(status=2)
    lab.puppet("a"), lab.puppet("b")
    server.finish()
    assert lab.status()["rounds"][0]["included"] == ["a", "b"]


def test_an_invite_is_private(lab):
    lab.job(rounds=1)
    with (lab.folder / "a.invite").open("w") as file:
        subprocess.run(
            [ROUNDEL, "invite", "job.yaml", "a"], cwd=lab.folder, stdout=file, check=True
        )
    assert (lab.folder / "a.invite").stat().st_mode & 0o777 == 0o600


def test_metrics_hold_the_same_records_in_both_formats(lab):
    lab.job(rounds=2, sites=2)
    lab.run("evaluate=1", "add=0.1")
    records = json.loads(lab.roundel("metrics", "run", "--json").stdout)
    rows = list(csv.DictReader(io.StringIO(lab.roundel("metrics", "run", "--csv").stdout)))
    assert len(records) == 12
    assert [(r["name"], r["step"], r["value"], r["site"] or "") for r in records] == [
        (r["name"], int(r["step"]), float(r["value"]), r["site"]) for r in rows
    ]
    chosen = lab.roundel("metrics", "run", "--name", "first", "--site", "site-2", "--json")
    assert [record["step"] for record in json.loads(chosen.stdout)] == [1, 2]


def test_a_terminal_gets_a_live_bar(lab):
    lab.job(rounds=2)
    ours, theirs = pty.openpty()
    command = [ROUNDEL, "run", "job.yaml", "--", PUPPET, "gate=gate", "gated=2", "quiet=1"]
    halfway = rb"\r\[#{12}\.{12}\] 1/2, \S+ left  round 2: waiting"
    with subprocess.Popen(command, cwd=lab.folder, stdout=theirs, env=lab.env | {"TERM": "xterm"}):
        os.close(theirs)
        screen = b""
        try:
            while not re.search(halfway, screen):
                screen += os.read(ours, 4096)
        finally:
            (lab.folder / "gate").touch()
        while b"Next:" not in screen:
            screen += os.read(ours, 4096)
    os.close(ours)
    assert re.search(rb"(\r\x1b\[K|\n)round 2/2", screen), "the bar gives way to each line"


def test_a_site_that_crashes_before_joining_ends_the_run(lab):
    lab.job(rounds=1, sites=2)
    done = lab.roundel("run", "job.yaml", "--", sys.executable, "-c", "import nowhere", status=1)
    assert re.search(r"site-\d \| ModuleNotFoundError", done.stderr)
    assert re.search(r"cannot start without site-\d: .* status 1 before joining", done.stderr)


def test_run_ends_at_once_when_too_many_sites_have_died(lab):
    lab.job(rounds=3, sites=2)
    done = lab.run("only=site-2", "kill=2", status=1)
    assert "site-2: its process was ended by signal 9" in done.stderr
    assert (lab.status()["state"], lab.status()["round"]) == ("failed", 1)
    lab.run()


def test_run_shares_the_cores(lab):
    lab.job(rounds=1, sites=2)
    lab.env.pop("OMP_NUM_THREADS", None)
    command = ("run", "job.yaml", "--", "sh", "-c", f"echo $OMP_NUM_THREADS; exec {PUPPET}")
    assert f"site-2 | {max(1, len(os.sched_getaffinity(0)) // 2)}\n" in lab.roundel(*command).stdout
    lab.env["OMP_NUM_THREADS"] = "7"
    assert "site-2 | 7\n" in lab.roundel(*command).stdout


def test_the_log_keeps_only_the_last_state_of_a_progress_bar(lab):
    lab.job(rounds=1)
    bar = r"[print(f'\r\x1b[32m{i}\x1b[0m done', end='') for i in range(200000)]; print('\nend')"
    script = f"import os; {bar}; os.execv({str(PUPPET)!r}, ['puppet'])"
    lab.roundel("run", "job.yaml", "--dir", "run", "--", sys.executable, "-c", script)
    log = lab.roundel("logs", "run", "--site", "site-1").stdout
    assert re.findall(r"\S+ done$|end$", log, re.MULTILINE) == ["199999 done", "end"]
    assert (lab.dir / "track.db").stat().st_size < 100_000


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_run_leaves_no_process_behind(lab, number):
    lab.job(rounds=1, sites=2)
    script = f"setsid sleep 600 & echo pids $! $$; exec {PUPPET} hang=1"
    run = lab.start(ROUNDEL, "run", "job.yaml", "--dir", "run", "--", "sh", "-c", script)
    until(lambda: run.output.count("train 1") == 2, "both sites")
    pids = [pid for pair in re.findall(r"pids (\d+) (\d+)", run.output) for pid in pair]
    assert len(pids) == 4
    assert all(is_alive(pid) for pid in pids)
    os.killpg(run.pid, number)
    run.finish(status=-number)
    until(lambda: not any(is_alive(pid) for pid in pids), "the sites to end", timeout=10)
    assert lab.status()["state"] == ("interrupted" if number == signal.SIGKILL else "stopped")

"""`roundel simulate JOB -- COMMAND` with a C program: its bytes, its failures and its endings."""

import json
import os
import signal
from contextlib import suppress
from pathlib import Path

import pytest
from harness import FASHION_MNIST, FULL_SIZE, PUPPET, ROUNDEL, finals, until
from test_simulation import SPEECH_SIZES


def command(*settings, dir="run", workers=2, options=()):
    words = ["simulate", "job.yaml", "--dir", dir, "--workers", workers, *options]
    return [*words, "--", PUPPET, *settings]


def simulate(lab, *settings, status=0, timeout=120, **options):
    return lab.roundel(*command(*settings, **options), status=status, timeout=timeout)


def history(lab, dir="run"):
    return [(one["included"], one["sha256"]) for one in lab.status(dir)["rounds"]]


def at_work_in(folder):
    """The processes whose working folder it is."""
    found = []
    for place in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if (place / "cwd").resolve(strict=True) == folder.resolve():
                found.append(int(place.name))
    return found


@pytest.mark.parametrize(
    "keys", [{}, {"strategy": "fedadam", "compression": "int8"}], ids=["plain", "compressed"]
)
def test_workers_give_the_bytes_and_figures_of_real_sites(lab, keys):
    lab.job(rounds=3, sites=5, config={"lr": 0.5}, **keys)
    settings = "elements=5000", "tensors=3", "noise=1", "state=1", "evaluate=1", "frozen=1"
    real = lab.run(*settings, dir="real").stdout
    simulated = simulate(lab, *settings).stdout

    def figures(dir):
        return [(r["sha256"], r["metrics"], r["evaluation"]) for r in lab.status(dir)["rounds"]]

    def lines(output):
        return sorted(
            line for line in output.splitlines() if "| train" in line or "| state" in line
        )

    assert figures("run") == figures("real")
    assert len(lines(real)) == 30
    assert lines(simulated) == lines(real)
    assert finals(simulated) == finals(real)[:2]
    assert "state 3 2" in lab.roundel("logs", "run", "--site", "site-4").stdout


def test_a_script_that_sleeps_at_random_repeats_with_any_workers_and_after_a_kill(lab):
    keys = {"rounds": 8, "sites": 40, "per_round": 8}
    keys["simulation"] = {"speeds": "synthetic", "overcommit": 1.5, "work": 100}
    settings = "noise=1", "state=1", "jitter=12", "quiet=1"
    lab.job(**keys)
    for workers in (1, 3, 8):
        simulate(lab, *settings, dir=f"run-{workers}", workers=workers)
    doomed = lab.start(ROUNDEL, *command(*settings, "gate=open", "gated=5", workers=3))
    lab.await_round(4)
    doomed.kill()
    simulate(lab, *settings)
    assert len(history(lab)) == 8
    assert history(lab) == history(lab, "run-1") == history(lab, "run-3") == history(lab, "run-8")
    lab.job(**keys, seed=5)
    simulate(lab, *settings, dir="other")
    assert history(lab, "other")[0][0] != history(lab)[0][0]


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ("hang", "its worker was stuck for 1.5s of real time"),
        ("kill", "its worker was ended by signal 9"),
        ("fail", "failed with Trouble"),
        ("leave", "its worker left its loop without an answer"),
    ],
)
def test_a_fault_loses_only_its_client_and_the_worker_is_replaced(lab, fault, reason):
    lab.job(rounds=3, sites=6)
    watchdog = ["--watchdog", "1.5s"] if fault == "hang" else []
    done = simulate(lab, "only=site-3", f"{fault}=2", workers=1, options=watchdog)
    first, second, third = lab.status()["rounds"]
    assert len(first["included"]) == len(third["included"]) == 6
    assert list(second["excluded"]) == ["site-3"]
    assert reason in second["excluded"]["site-3"]
    assert f"site-3: left out of round 2: {reason}" in done.stderr
    assert done.stdout.count("worker-1 | joined") >= 2
    assert finals(done.stdout)[0][0] == pytest.approx(4.5 + 4.6 + 4.5)
    assert at_work_in(lab.folder) == []


def test_the_deadline_times_the_watchdog_where_no_speeds_are_given(lab):
    lab.job(rounds=1, sites=3, deadline="2s")
    simulate(lab, "only=site-2", "hang=1")
    assert "stuck" in lab.status()["rounds"][0]["excluded"]["site-2"]


def test_if_every_client_fails_the_run_does_with_the_first_traceback(lab):
    lab.job(rounds=2, sites=1000, per_round=4)
    errors = simulate(lab, "fail=-1", "text=no data", status=1).stderr
    assert "second line" in errors
    assert "the first to fail was site-" in errors.splitlines()[-1]
    assert "failed with Trouble: no data" in errors.splitlines()[-1]
    assert lab.status()["state"] == "failed"
    simulate(lab)


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        (["--", "sh", "-c", "echo no torch >&2; exit 3"], 1, "3 before its first round: no torch"),
        (["--", "true"], 1, "it must join the run"),
        (["--", "nonesuch"], 2, "no such program"),
        (["--watchdog", "soon", "--", "true"], 2, "use a duration"),
        (["--watchdog", "1s"], 2, "is for scripts"),
    ],
)
def test_a_command_that_cannot_be_a_worker_is_named(lab, words, status, message):
    lab.job(rounds=2, sites=3)
    assert message in lab.roundel("simulate", "job.yaml", *words, status=status).stderr


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGINT, "stop"])
def test_nothing_outlives_the_simulation(lab, ending):
    lab.job(rounds=3, sites=4)
    shared = set(os.listdir("/dev/shm"))
    script = f"setsid sleep 600 & exec {PUPPET} hang=2"
    running = lab.start(ROUNDEL, *command()[:-1], "sh", "-c", script)
    running.await_output("train 2")
    assert len(at_work_in(lab.folder)) >= 4
    assert not [name for name in set(os.listdir("/dev/shm")) - shared if "roundel" in name]
    if ending == "stop":
        lab.roundel("stop", "run")
    else:
        running.signal(ending)
    running.finish(0 if ending == "stop" else -ending)
    until(lambda: not at_work_in(lab.folder), "the workers to go", 20)
    simulate(lab)
    assert lab.status()["round"] == 3


def test_a_worker_that_dies_while_idle_costs_no_client(lab):
    lab.job(rounds=2, sites=1)
    running = lab.start(ROUNDEL, *command("gate=open", "gated=1", "pid=1"))
    running.await_output("train 1")
    until(lambda: running.output.count("| joined") == 2, "both workers")
    pids = [line.split() for line in running.output.splitlines() if "| pid" in line]
    (busy,) = [words[-1] for words in pids if words[0] == "site-1"]
    (idle,) = {words[-1] for words in pids} - {busy}
    os.kill(int(idle), signal.SIGKILL)
    until(lambda: running.output.count("| joined") == 3, "a replacement")
    (lab.folder / "open").touch()
    running.finish()
    assert [included for included, _ in history(lab)] == [["site-1"]] * 2


def test_a_failure_after_the_last_round_keeps_the_model(lab):
    lab.job(rounds=1, sites=2)
    errors = lab.roundel(*command()[:-1], "sh", "-c", f"{PUPPET}; exit 4", status=1).stderr
    assert "worker-2 | this worker exited with status 4 after the run" in errors
    assert lab.status()["state"] == "finished"


@pytest.mark.skipif(not FULL_SIZE, reason="the watchdog's own time is a minute")
def test_a_client_that_loops_among_real_sizes_never_leaves_a_round_at_99_of_100(lab):
    if not SPEECH_SIZES.exists():
        pytest.skip(f"needs {SPEECH_SIZES}")
    data = {"path": str(FASHION_MNIST), "partition": {"name": "iid", "sizes": str(SPEECH_SIZES)}}
    lab.job(rounds=400, sites=len(SPEECH_SIZES.read_text().split()), per_round=100, data=data)
    simulate(lab, "quiet=1", dir="sound")
    looping = history(lab, "sound")[0][0][0]
    simulate(lab, "quiet=1", f"only={looping}", "hang=-1", timeout=600)
    rounds = lab.status()["rounds"]
    assert len(rounds) == 400
    assert "stuck for 1m" in rounds[0]["excluded"][looping]
    assert {name for one in rounds for name in one["excluded"]} == {looping}
    assert {len(one["included"]) for one in rounds} == {99, 100}


def test_speeds_without_work_are_warned_of(lab):
    for dir, work in [("idle", {}), ("busy", {"work": 10})]:
        lab.job(rounds=1, sites=1, simulation={"speeds": "synthetic"} | work)
        assert ('set "simulation.work"' in simulate(lab, dir=dir).stderr) == (not work)


def test_workers_get_one_thread_each_and_a_number(lab):
    lab.job(rounds=1, sites=2)
    lab.env = {name: value for name, value in lab.env.items() if "THREADS" not in name}
    script = f'echo "$ROUNDEL_WORKER $OMP_NUM_THREADS $OPENBLAS_NUM_THREADS"; exec {PUPPET}'
    output = lab.roundel(*command(workers=1)[:-1], "sh", "-c", script).stdout
    assert "worker-1 | 0 1 1\n" in output


def test_asynchronous_runs_and_central_evaluation_repeat(lab):
    simulation = {"speeds": "synthetic", "work": 50, "evaluate": "central"}
    lab.job(rounds=6, sites=20, simulation=simulation, **{"async": {"buffer": 3, "concurrency": 8}})
    for workers in (1, 4):
        simulate(lab, "noise=1", "jitter=5", "evaluate=1", dir=f"run-{workers}", workers=workers)
    assert history(lab, "run-1") == history(lab, "run-4")
    metrics = json.loads(lab.roundel("status", "run-4", "--json").stdout)["rounds"][-1]
    assert metrics["evaluation"]["distance"] > 0

"""kill -9, SIGSTOP and SIGTERM, of the coordinator and of a site, in each phase of a run."""

import re
import signal
from pathlib import Path

import pytest
from harness import until
from sabotage import COORDINATOR, STRUCK, Trials, sabotage, side_by_side

ELEMENTS = 250_000
MODEL_BYTES = 4 * ELEMENTS
SIGNALS = [signal.SIGKILL, signal.SIGSTOP, signal.SIGTERM]
SITES = ("a", "b")


def is_frozen(process):
    return Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()[0] == "T"


def start_all(trial, victim, env=None, **settings):
    for role in trial.lives:
        trial.start(role, *settings.get(role, ()), env=env if role == victim else None)
    trial.victim = trial.lives[victim][0]


def strike(trial, victim, number):
    trial.victim = trial.lives[victim][0]
    trial.victim.signal(number)


def while_gathering(trial, victim, number):
    trial.start(COORDINATOR)
    trial.start("a").await_output("joined")
    strike(trial, victim, number)
    trial.start("b")


def at_gate(key, cue):
    def phase(trial, victim, number):
        start_all(trial, victim, a=[f"{key}=go", "gated=2"])
        trial.lives["a"][0].await_output(cue)
        strike(trial, victim, number)
        (trial.lab.folder / "go").touch()

    return phase


def at_call(**calls):
    """For each role, what the saboteur counts and where it sends the signal."""

    def phase(trial, victim, number):
        start_all(trial, victim, sabotage(*calls[victim], -number))
        trial.victim.await_output(STRUCK)

    return phase


def while_ending(trial, victim, number):
    """Site b holds the ending up, frozen just before it keeps the final model."""
    job = trial.lab.folder / "job.yaml"
    usual = job.read_text()
    job.write_text(re.sub("linger: .*", "linger: 1m", usual))
    trial.start(COORDINATOR)
    job.write_text(usual)
    trial.start("a", env=sabotage("rename", 4, -number) if victim == "a" else None)
    slow = trial.start("b", env=sabotage("rename", 4, -signal.SIGSTOP))
    until(lambda: is_frozen(slow), "b to reach the end")
    trial.victim = trial.lives[victim][0]
    if victim == COORDINATOR:
        strike(trial, victim, number)
    else:
        trial.victim.await_output(STRUCK)
    slow.signal(signal.SIGCONT)


def models(count):
    return int(count * MODEL_BYTES)


# Site a sends the starting model. A site's renames are of site.json, two states and the model.
PHASES = {
    "gathering": while_gathering,
    "founding": at_call(coordinator=("received", models(0.5)), a=("sent", models(0.5))),
    "fetching": at_call(coordinator=("sent", models(2.5)), a=("received", models(1.5))),
    "training": at_gate("gate", "train 2"),
    "sending": at_call(coordinator=("received", models(3.5)), a=("sent", models(2.5))),
    "committing": at_call(coordinator=("rename", 12), a=("rename", 3)),
    "evaluating": at_gate("evaluation_gate", "evaluate 2"),
    "ending": while_ending,
}


def new_trials(folder):
    return Trials(folder, SITES, ELEMENTS)


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    with new_trials(tmp_path_factory.mktemp("signals")).open("unbroken") as trial:
        return trial.run()


@pytest.mark.parametrize("phase", PHASES)
def test_a_signal_changes_no_byte(tmp_path, unbroken, phase):
    trials = new_trials(tmp_path)

    def attempt(case):
        victim, number = case
        with trials.open(f"{victim}-{number.name}") as trial:
            PHASES[phase](trial, victim, number)
            if number == signal.SIGSTOP:
                until(lambda: is_frozen(trial.victim), "the process to stop")
                assert trial.lab.status()["state"] != "interrupted"
                trial.victim.signal(signal.SIGCONT)
            assert trial.finish() == unbroken
            trial.victim.finish(status=0 if number == signal.SIGSTOP else -number)

    side_by_side(attempt, [(role, number) for role in (COORDINATOR, "a") for number in SIGNALS])


def test_a_long_freeze_is_named_by_the_others_and_changes_no_byte(tmp_path, unbroken):
    trials = new_trials(tmp_path)

    def attempt(case):
        victim, phase = case
        with trials.open(f"{victim}-{phase}") as trial:
            PHASES[phase](trial, victim, signal.SIGSTOP)
            server = trial.lives[COORDINATOR][0]
            if victim == COORDINATOR:
                for name in SITES:
                    trial.lives[name][0].await_output("waiting for the coordinator")
            else:
                server.await_output("a: silent for")
                assert "a" in trial.lab.status()["waiting_for"]
            trial.victim.signal(signal.SIGCONT)
            assert trial.finish() == unbroken
            assert ("silent for" in server.output) == (victim != COORDINATOR)

    phases = ("fetching", "training", "sending")
    side_by_side(attempt, [(role, phase) for role in (COORDINATOR, "a") for phase in phases])

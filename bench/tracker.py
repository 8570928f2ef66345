"""What tracking costs a training loop, beside ClearML offline, TensorBoard and MLflow.

Each tracker runs in a process of its own, writes to the same disk, and sends nothing anywhere.
"""

import contextlib
import importlib.metadata
import json
import os
import signal
import statistics
import subprocess
import sys
import time
from pathlib import Path

from measure import Verdicts, scratch_lab, until

SMALL = "--small" in sys.argv
CALLS = 2_000 if SMALL else 10_000
TURNS = 4 if SMALL else 80
RIVALS = {"clearml": "clearml", "tensorboard": "tensorboard", "mlflow": "mlflow-skinny"}
STEP_S = 0.01
STEPS_A_TURN = 25
NAMES = [f"metric-{index}" for index in range(10)]
STALL = Path(__file__).resolve().parents[1] / "tests/python/scripts/stall.c"
OFFLINE = {"CLEARML_OFFLINE_MODE": "1", "CLEARML_CACHE_DIR": "clearml", "DO_NOT_TRACK": "true"}
OFFLINE |= {"MLFLOW_DISABLE_TELEMETRY": "true"}


@contextlib.contextmanager
def with_roundel():
    import roundel

    with roundel.track("bench") as run:
        yield lambda value, step: run.log({"loss": value}, step=step)


@contextlib.contextmanager
def with_clearml():
    from clearml import Task
    from clearml.utilities.check_updates import CheckPackageUpdates

    CheckPackageUpdates._package_version_checked = True  # It would ask its makers, also offline.
    task = Task.init(project_name="bench", task_name="bench")
    logger = task.get_logger()
    yield lambda value, step: logger.report_scalar("loss", "train", value, step)


@contextlib.contextmanager
def with_tensorboard():
    from torch.utils.tensorboard import SummaryWriter

    with SummaryWriter("events") as writer:
        yield lambda value, step: writer.add_scalar("loss", value, step)


@contextlib.contextmanager
def with_mlflow():
    """Asynchronously, which is its fastest way."""
    import mlflow

    mlflow.set_tracking_uri("sqlite:///mlflow.db")
    with mlflow.start_run():
        yield lambda value, step: mlflow.log_metric("loss", value, step, synchronous=False)


def hand_in(result):
    """Waits to be killed, since some of the others take minutes to close."""
    Path("result.draft").write_text(json.dumps(result))
    Path("result.draft").rename("result.json")
    signal.pause()


def time_calls(name):
    """Each figure includes one reading of the clock and one call of a lambda."""
    took, now = [], time.perf_counter_ns
    with globals()[f"with_{name}"]() as log:
        for step in range(CALLS):
            began = now()
            log(1 / (step + 1), step)
            took.append(now() - began)
        took.sort()
        hand_in([took[int(share * (len(took) - 1))] / 1000 for share in (0.5, 0.999)])


def time_steps(stall):
    """Steps that hold Python's lock, in turns with and without logging, on one core that the
    tracker's threads must share.

    A shared machine's speed drifts by more than 1% from turn to turn. So the time that the loop
    spends on anything but its work is taken too, less what it spends so before the run is open.
    """
    import roundel

    def turn(work, run):
        began, worked = time.perf_counter(), 0
        for step in range(STEPS_A_TURN):
            worked -= time.thread_time()
            loss = sum(range(work)) / (step + 1)
            worked += time.thread_time()
            for name in NAMES if run else ():
                run.log({name: loss}, step=step)
        took = time.perf_counter() - began
        return took, took - worked

    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    work = int(100_000 * STEP_S * STEPS_A_TURN / min(turn(100_000, None)[0] for _ in range(3)))
    idle = statistics.median(turn(work, None)[1] for _ in range(11))
    ratios, shares = [], []
    with roundel.track("bench") as run:
        if stall:
            Path("stall").touch()
        for index in range(TURNS):
            turns = {who: turn(work, who) for who in ((run, None), (None, run))[index % 2]}
            (took, lost), (plain, lost_after) = turns[run], turns[None]
            ratios.append(100 * (took / plain - 1))
            shares.append(100 * (lost + lost_after - 2 * idle) / (took - lost))
        Path("stall").unlink(missing_ok=True)
    assert len(roundel.read(run.dir).metrics(NAMES[-1])["step"]) == TURNS * STEPS_A_TURN
    return shares, ratios


def time_million():
    import roundel

    began = time.perf_counter()
    with roundel.track("bench") as run:
        for step in range(1_000_000):
            run.log({"loss": step}, step=step)
        logged = time.perf_counter()
    closed = time.perf_counter()
    values = roundel.read(run.dir).metrics("loss")["value"].tolist()
    wrong = 1_000_000 - sum(value == step for step, value in enumerate(values))
    return logged - began, closed - logged, wrong, (run.dir / "metrics.db").stat().st_size / 1e6


def apart(lab, function, *args, env=None):
    """Calls one of the functions above in a new process."""
    call = json.dumps([function.__name__, *args])
    words = [sys.executable, os.path.abspath(__file__), "--call", call, *sys.argv[1:]]
    result = lab.folder / "result.json"
    result.unlink(missing_ok=True)
    process = lab.start(*words, env=OFFLINE | (env or {}))
    until(lambda: result.exists() or not process.running, call, timeout=900)
    assert process.running, process.output
    process.kill()
    return json.loads(result.read_text())


def main():
    verdicts = Verdicts()
    verdicts.versions = {name: importlib.metadata.version(its) for name, its in RIVALS.items()}
    with scratch_lab() as lab:
        medians = {}
        for name in "roundel", *RIVALS:
            medians[name], rare = apart(lab, time_calls, name)
            verdicts.note(f"A scalar in `{name}`: median", medians[name], "µs")
            verdicts.note(f"A scalar in `{name}`: 99.9th percentile", rare, "µs")
        own = medians.pop("roundel")
        verdicts.at_most("A scalar", own, 2, "µs")
        share = own / min(medians.values())
        verdicts.at_most("A scalar, against the fastest other", share, 0.05, "times")

        subprocess.run(
            ["cc", "-shared", "-fPIC", "-D_GNU_SOURCE", STALL, "-o", lab.folder / "stall.so"],
            check=True,
        )
        stalling = {"LD_PRELOAD": lab.folder / "stall.so", "STALL": "stall"}
        for disk, env in ("a working disk", None), ("a stalled disk", stalling):
            shares, ratios = apart(lab, time_steps, env is not None, env=env)
            what = f"10 scalars on each 10 ms step, {disk}"
            verdicts.at_most(f"{what}: time taken from the work", shares, 1, "%")
            verdicts.at_most(f"{what}: a turn against its neighbour", ratios, 1, "%")

        logging_s, closing_s, wrong, megabytes = apart(lab, time_million)
        verdicts.note("A million scalars: logging", logging_s, "s")
        verdicts.note("A million scalars: closing", closing_s, "s")
        verdicts.note("A million scalars: on disk", megabytes, "MB")
        verdicts.at_most("A million scalars: lost", wrong, 0, "scalars")
    verdicts.exit()


if __name__ == "__main__":
    if sys.argv[1:2] == ["--call"]:
        function, *args = json.loads(sys.argv[2])
        hand_in(globals()[function](*args))
    else:
        main()

"""What tracking costs a training loop, beside ClearML offline, TensorBoard and MLflow.

    pip install clearml tensorboard mlflow-skinny sqlalchemy alembic
    python bench/tracker.py [--small]

Each tracker runs in a process of its own, writes to the same disk, and sends nothing anywhere.
"""

import contextlib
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
TURNS = 6 if SMALL else 40
STEP_S = 0.01
STEPS_A_TURN = 50
NAMES = [f"metric-{index}" for index in range(10)]
STALL = Path(__file__).resolve().parents[1] / "tests/python/scripts/stall.c"
OFFLINE = {"CLEARML_OFFLINE_MODE": "1", "CLEARML_CACHE_DIR": "clearml", "DO_NOT_TRACK": "true"}
OFFLINE |= {"MLFLOW_DISABLE_TELEMETRY": "true", "CLEARML_SUPPRESS_UPDATE_MESSAGE": "1"}


@contextlib.contextmanager
def with_roundel():
    import roundel

    with roundel.track("bench") as run:
        yield lambda value, step: run.log({"loss": value}, step=step)


@contextlib.contextmanager
def with_clearml():
    from clearml import Task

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
        hand_in([took[int(share * (len(took) - 1))] / 1000 for share in (0.5, 0.999, 1)])


def time_steps(stall):
    """Steps that hold Python's lock, in turns with and without logging."""
    import roundel

    def turn(work, run):
        began = time.perf_counter()
        for step in range(STEPS_A_TURN):
            loss = sum(range(work)) / (step + 1)
            if run:
                paused = time.perf_counter()
                for name in NAMES:
                    run.log({name: loss}, step=step)
                pauses.append(time.perf_counter() - paused)
        return (time.perf_counter() - began) / STEPS_A_TURN

    ratios, pauses = [], []
    work = int(100_000 * STEP_S / min(turn(100_000, None) for _ in range(3)))
    with roundel.track("bench") as run:
        if stall:
            Path("stall").touch()
        others_s = time.thread_time() - time.process_time()
        for index in range(TURNS):
            took = {who: turn(work, who) for who in ((run, None), (None, run))[index % 2]}
            ratios.append(took[run] / took[None])
        others_s += time.process_time() - time.thread_time()
        Path("stall").unlink(missing_ok=True)
    assert len(roundel.read(run.dir).metrics(NAMES[-1])["step"]) == TURNS * STEPS_A_TURN
    shares = [ratio - 1 for ratio in statistics.quantiles(ratios)]
    shares += [statistics.median(pauses) / STEP_S, others_s / (len(pauses) * STEP_S)]
    return [100 * share for share in shares]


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
    with scratch_lab() as lab:
        medians = {}
        for name in "roundel", "clearml", "tensorboard", "mlflow":
            medians[name], rare, worst = apart(lab, time_calls, name)
            print(
                f"{name}: median {medians[name]:.2f} us, 99.9% {rare:.1f} us, most {worst:.0f} us"
            )
        own = medians.pop("roundel")
        verdicts.at_most("a scalar", own, 2, "us")
        verdicts.at_most("against the fastest other", own / min(medians.values()), 0.05, "times")

        subprocess.run(
            ["cc", "-shared", "-fPIC", "-D_GNU_SOURCE", STALL, "-o", lab.folder / "stall.so"],
            check=True,
        )
        stalling = {"LD_PRELOAD": lab.folder / "stall.so", "STALL": "stall"}
        for what, env in ("", None), (" on a stalled disk", stalling):
            low, median, high, calls, others = apart(lab, time_steps, env is not None, env=env)
            verdicts.at_most(f"10 scalars slow a 10 ms step{what} by", median, 1, "%")
            print(
                f"  quartiles {low:.2f} and {high:.2f}%; the calls take {calls:.2f}% of 10 ms, "
                f"and other threads {others:.2f}%"
            )

        logging_s, closing_s, wrong, megabytes = apart(lab, time_million)
        print(
            f"a million: {logging_s:.2f} s to log, {closing_s:.2f} s to close, {megabytes:.0f} MB"
        )
        verdicts.at_most("of which lost", wrong, 0, "scalars")
    verdicts.exit()


if __name__ == "__main__":
    if sys.argv[1:2] == ["--call"]:
        function, *args = json.loads(sys.argv[2])
        hand_in(globals()[function](*args))
    else:
        main()

"""The runs in format-1-full/: how each is started, and how they were made.

For a new format, `python tests/system/stored.py FOLDER` makes a set of its own.
"""

import json
import shutil
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from dashboards import png, scribe, tracked
from harness import PUPPET, ROUNDEL, Lab

STORED = Path(__file__).with_name("format-1-full")
SETTINGS = {"elements": 8, "noise": 1, "state": 1, "evaluate": 1, "log": 1}
# An invite's signature covers its address, so these are fixed.
HOST = "127.82.68.2"
RELAY = f"{HOST}:17444"


def invite(lab, name, *options):
    """As NAME.json, since git is told to ignore *.invite."""
    path = lab.folder / f"{name}.json"
    if not path.exists():
        path.write_text(lab.roundel("invite", "job.yaml", name, "--dir", "run", *options).stdout)
    return path.name


def words(settings):
    return [f"{key}={value}" for key, value in (SETTINGS | settings).items()]


def site(lab, name, settings, *options):
    env = {"ROUNDEL_INVITE": invite(lab, name, *options)}
    return lab.start(PUPPET, f"dir={name}", *words(settings), env=env)


def start_coordinator(lab, **settings):
    """Site a dials the coordinator, and site b the relay r."""
    relay = ["relay", invite(lab, "r", "--relay"), "--sites", 1, "--dir", "r", "--listen", RELAY]
    invite(lab, "a", "--tag", "gpu")
    invite(lab, "b", "--via", "r", "--address", f"https://{RELAY}")
    lab.serve().await_output("listening on")
    lab.start(ROUNDEL, *relay).await_output("relaying on")
    return [site(lab, name, settings) for name in "ab"]


def start_swarm(lab, **settings):
    return [site(lab, name, settings) for name in "ab"]


def start_simulation(lab, **settings):
    where = ["job.yaml", "--dir", "run", "--workers", 1]
    lab.start(ROUNDEL, "simulate", *where, "--", PUPPET, *words(settings))
    return []


@dataclass
class Case:
    """`start` gives the sites, and `dir` is the folder to ask."""

    job: dict | None = None
    start: Callable | None = None
    dir: str = "run"


CASES = {
    "coordinator": Case(
        {
            "address": f"https://{HOST}:17443",
            "sites": 2,
            "strategy": {"name": "fedadam", "lr": 0.5},
            "compression": {"name": "topk", "fraction": 0.5},
            "best": {"metric": "distance", "goal": "min"},
            "config": {"lr": 0.05},
        },
        start_coordinator,
    ),
    "swarm": Case(
        {
            "mode": "swarm",
            "swarm": {"peers": {"a": f"{HOST}:17445", "b": f"{HOST}:17446"}},
            "strategy": "fedavgm",
            "compression": "int8",
        },
        start_swarm,
        dir="a",
    ),
    "simulation": Case(
        {"sites": 6, "per_round": 3, "strategy": "fedyogi", "selector": "oort"},
        start_simulation,
    ),
    "private": Case(
        {
            "sites": 6,
            "privacy": {"clip": 1, "adaptive": {"deviation": 1}, "noise": 1, "sampling": 0.5},
        },
        start_simulation,
    ),
    "tracked": Case(),
}
FEDERATIONS = [name for name, case in CASES.items() if case.job]


def unpack(name, folder):
    shutil.copytree(STORED / name, folder, dirs_exist_ok=True)


def readings(lab, dir):
    """All that the commands say of a run."""
    metrics = json.loads(lab.roundel("metrics", dir, "--json").stdout)
    return {"status": lab.status(dir), "metrics": metrics}


def finish(lab):
    for process in lab.processes:
        process.finish()


def make_federation(name, case, lab, unbroken):
    """Stops one run in round 3 of 4, and gives the models of another that runs through."""
    for each in (unbroken, lab):
        job = {"name": name, "rounds": 4} | case.job
        lines = [f"{key}: {json.dumps(value)}\n" for key, value in job.items()]
        (each.folder / "job.yaml").write_text("".join(lines))
    case.start(unbroken)
    finish(unbroken)
    sites = case.start(lab, gate="gate", gated=3)
    lab.await_round(2, dir=case.dir)
    for each in sites:
        each.await_output("train 3")
    lab.roundel("stop", case.dir)
    (lab.folder / "gate").touch()
    finish(lab)
    return [entry["sha256"] for entry in unbroken.status(case.dir)["rounds"]]


def make_tracked(lab):
    (lab.folder / "scrap.png").write_bytes(png(3))
    orders = [
        {"name": "loss", "wave": 520},
        {"name": "spike", "step": -1, "value": "NaN"},
        {"name": "sample", "step": 1, "text": "naïve"},
        {"name": "picture", "step": 2, "image": "scrap.png"},
        {"name": "weights", "step": 3, "samples": [1, 2, 2, 5]},
        {"name": "recall", "step": 4, "table": {"columns": ["class"], "rows": [["cat"]]}},
        {"name": "kept.png", "step": 5, "save": "scrap.png"},
        {"line": "epoch 1 done", "level": 0},
    ]
    label = {"project": "formats", "tags": ["old"], "config": {"lr": 0.05}}
    scribe(lab.folder, tracked("run", *orders, ending="stopped", **label))


def make(name, target):
    case = CASES[name]
    with tempfile.TemporaryDirectory() as first, tempfile.TemporaryDirectory() as second:
        lab, unbroken = Lab(Path(first)), Lab(Path(second))
        try:
            models = make_federation(name, case, lab, unbroken) if case.job else make_tracked(lab)
        finally:
            lab.close()
            unbroken.close()
        shutil.copytree(first, target, ignore=shutil.ignore_patterns("*.log", "gate", "scrap.*"))
        expected = readings(lab, case.dir) | {"unbroken": models}
    (target / "expected.json").write_text(json.dumps(expected, separators=(",", ":")) + "\n")


if __name__ == "__main__":
    for name in sys.argv[2:] or CASES:
        make(name, Path(sys.argv[1]) / name)

"""docs/pytorch.md, followed to the letter."""

import os
import re
import runpy
import sysconfig

import pytest
from federation import FULL_SIZE
from harness import ROOT

GUIDE = (ROOT / "docs/pytorch.md").read_text()


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", GUIDE, re.DOTALL)


PLAIN, LOOP, LOAD = blocks("python")
ONE_MACHINE, SEVERAL = blocks("yaml")
_, RUN, SERVE, JOIN = blocks("sh")


@pytest.fixture(autouse=True)
def federated_script(fed):
    fed.env["PATH"] = os.pathsep.join([sysconfig.get_path("scripts"), fed.env["PATH"]])
    fed.script("import roundel\n" + PLAIN[: PLAIN.index("for _ in")] + LOOP)


def test_on_one_machine(fed):
    fed.script(ONE_MACHINE, "job.yaml")
    assert " roundel status runs/first\n" in fed.start("sh", "-ec", RUN).finish(timeout=240)
    losses = [record["metrics"]["loss"] for record in fed.status("runs/first")["rounds"]]
    assert len(losses) == 5 and losses[-1] < losses[0] / 2
    names = runpy.run_path(fed.script(PLAIN + LOAD, "plain.py"))
    inputs, labels = names["dataset"].tensors
    assert (names["model"](inputs).argmax(1) == labels).float().mean() > 0.9


@pytest.mark.skipif(not FULL_SIZE, reason="starts PyTorch twice more; set ROUNDEL_FULL_SIZE=1")
def test_across_machines(fed):
    fed.script(SEVERAL.replace("fl.example.org:7443", f"127.0.0.1:{fed.port}"), "job.yaml")
    coordinator = fed.start("sh", "-ec", SERVE)
    coordinator.await_output(f"127.0.0.1:{fed.port}")
    for site in [fed.start("sh", "-ec", JOIN.replace("-a", name)) for name in ("-a", "-b")]:
        site.finish(timeout=240)
    coordinator.finish()
    included = [record["included"] for record in fed.status("runs/clinics")["rounds"]]
    assert included == [["clinic-a", "clinic-b"]] * 5

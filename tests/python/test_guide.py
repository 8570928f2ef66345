"""docs/pytorch.md, followed to the letter."""

import os
import re
import runpy
import sysconfig

from harness import ROOT

GUIDE = (ROOT / "docs/pytorch.md").read_text()


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", GUIDE, re.DOTALL)


def test_from_a_script_to_a_federation(fed):
    plain, loop, load = blocks("python")
    one_machine, several = blocks("yaml")
    _, run, serve, join = blocks("sh")
    fed.env["PATH"] = os.pathsep.join([sysconfig.get_path("scripts"), fed.env["PATH"]])
    fed.script("import roundel\n" + plain[: plain.index("for _ in")] + loop)

    fed.script(one_machine, "job.yaml")
    assert " roundel status runs/first\n" in fed.start("sh", "-ec", run).finish(timeout=240)
    losses = [record["metrics"]["loss"] for record in fed.status("runs/first")["rounds"]]
    assert len(losses) == 5 and losses[-1] < losses[0] / 2
    names = runpy.run_path(fed.script(plain + load, "plain.py"))
    inputs, labels = names["dataset"].tensors
    assert (names["model"](inputs).argmax(1) == labels).float().mean() > 0.9

    fed.script(several.replace("fl.example.org:7443", f"127.0.0.1:{fed.port}"), "job.yaml")
    coordinator = fed.start("sh", "-ec", serve)
    coordinator.await_output(f"127.0.0.1:{fed.port}")
    for site in [fed.start("sh", "-ec", join.replace("-a", name)) for name in ("-a", "-b")]:
        site.finish(timeout=240)
    coordinator.finish()
    included = [record["included"] for record in fed.status("runs/clinics")["rounds"]]
    assert included == [["clinic-a", "clinic-b"]] * 5

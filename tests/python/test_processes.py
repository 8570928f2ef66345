"""Signals, workers, imports and logging: what needs a process of its own."""

import signal
import struct
import sys

import pytest
from federation import SCRIPTS
from harness import until
from safetensors.numpy import load_file

COUNTER = """
    import logging, sys, numpy as np, roundel
    if "configure" in sys.argv:
        logging.basicConfig(format="mine: %(name)s: %(message)s")
    model = {"w": np.zeros(2)}
    with roundel.join(model) as site:
        print("joined", flush=True)
        for rnd in site.rounds():
            model["w"] += 1
            rnd.submit(examples=1)
"""


def test_importing_loads_nothing_heavy(fed):
    script = """
        import sys, roundel
        assert not {"numpy", "roundel._native"} & set(sys.modules)
        assert {"join", "Site", "Error"} <= set(dir(roundel))
        from roundel import *
        assert not {"torch", "keras", "lightning", "ml_dtypes"} & set(sys.modules)
    """
    fed.start(sys.executable, fed.script(script)).finish()


@pytest.mark.parametrize("configured", [False, True])
def test_waits_are_reported_once_and_yield_to_ctrl_c(fed, configured):
    fed.job(rounds=1)
    fed.invite("a")
    site = fed.python("a", fed.script(COUNTER), *["configure"] * configured)
    site.await_output(f"127.0.0.1:{fed.port}")
    site.signal(signal.SIGINT)
    output = site.finish(-signal.SIGINT)
    said = output[: output.index("Traceback")].splitlines()
    assert said and len(said) == len(set(said))
    assert all(line.startswith("mine: roundel: " if configured else "roundel: ") for line in said)
    assert output.endswith("KeyboardInterrupt\n")


def test_ctrl_c_between_rounds_is_reported(fed):
    fed.open("ab")
    site = fed.python("a", fed.script(COUNTER))
    site.await_output("joined")
    site.signal(signal.SIGINT)
    site.finish(-signal.SIGINT)
    until(lambda: "KeyboardInterrupt" in fed.logs(), "the report")


def test_under_run_sites_are_numbered_partitioned_and_share_errors(fed):
    labels = bytes(range(3)) * 10
    (fed.folder / "t-labels-idx1-ubyte").write_bytes(struct.pack(">II", 0x801, 30) + labels)
    (fed.folder / "t-images-idx3-ubyte").write_bytes(struct.pack(">4I", 0x803, 30, 1, 1) + labels)
    script = """
        import numpy as np, roundel
        model = {"seen": np.zeros(30)}
        with roundel.join(model) as site:
            for rnd in site.rounds():
                assert site.name == f"site-{rnd.index + 1}" and rnd.indices.dtype == np.int64
                model["seen"][rnd.indices] = 3
                if rnd.number == 2 and rnd.index == 2:
                    raise ValueError("row " + "17")
                rnd.submit(examples=1)
                if rnd.number == 2:
                    print("partitioned", (model["seen"] > 0).all())
    """
    data = {"path": "t-images-idx3-ubyte", "partition": "iid"}
    run = fed.run(fed.script(script), rounds=2, sites=3, data=data)
    run.popen.wait(60)
    assert run.output.count("partitioned True") == 2, run.output
    assert "row 17" in fed.rounds()[1]["excluded"]["site-3"]


def test_without_with_the_script_is_the_block(fed):
    script = """
        import code, sys, numpy as np, roundel
        model = {"w": np.zeros(2)}
        site = roundel.join(model)
        model["w"] += 1
        site.step(examples=1)
        if site.name == "b":
            raise LookupError
        sys.ps1 = ">>> "  # A slip at a prompt ends nothing.
        code.InteractiveConsole().push("1 / 0")
    """
    fed.open("ab", quorum=1, sync={"every": 10})
    good, bad = (fed.python(name, fed.script(script)) for name in "ab")
    good.finish()
    bad.finish(1)
    assert load_file(fed.dir / "model.safetensors")["w"].tolist() == [1, 1]
    assert "LookupError" in fed.rounds()[0]["excluded"]["b"]


def test_state_survives_kill_9(fed):
    script = """
        import os, sys, numpy as np, roundel
        model = {"w": np.zeros(1)}
        with roundel.join(model) as site:
            for rnd in site.rounds():
                rnd.state["seen"] = np.append(rnd.state.get("seen", []), rnd.number)
                if sys.argv[1] == f"before {rnd.number}":
                    os.kill(os.getpid(), 9)
                rnd.submit(examples=1)
                if sys.argv[1] == f"after {rnd.number}":
                    print("submitted", flush=True)
                    os.kill(os.getpid(), 19)
        print(rnd.state["seen"].tolist())
    """
    fed.open("a", rounds=5)
    fed.python("a", fed.script(script), "before 2").finish(-signal.SIGKILL)
    # Killed at once after submitting: the update may count or not, and the state goes with it.
    site = fed.python("a", "train.py", "after 3")
    site.await_output("submitted")
    site.kill()
    # Killed once the update counts, without ever hearing so.
    script = script.replace("os.kill(os.getpid(), 19)", "import signal; signal.pause()")
    site = fed.python("a", fed.script(script), "after 4")
    fed.await_round(4)
    site.kill()
    assert "[1.0, 2.0, 3.0, 4.0, 5.0]" in fed.python("a", "train.py", "never").finish()


def test_data_loader_workers_are_harmless(fed):
    fed.open("a", rounds=3)
    output = fed.python("a", SCRIPTS / "workers.py").finish()
    assert "Traceback" not in output
    fed.coordinator.finish()
    assert [(r["included"], r["excluded"]) for r in fed.rounds()] == [(["a"], {})] * 3
    assert load_file(fed.dir / "model.safetensors")["total"].tolist() == [3 * 28]


def test_a_spawned_worker_does_not_oust_its_parent(fed):
    script = """
        import multiprocessing, numpy as np, roundel
        with roundel.join({"w": np.zeros(2)}) as site:
            for rnd in site.rounds():
                worker = multiprocessing.get_context("spawn").Process(target=print)
                worker.start()
                worker.join()
                rnd.submit(examples=1, metrics={"status": worker.exitcode})
    """
    fed.open("a")
    assert 'if __name__ == "__main__":' in fed.python("a", fed.script(script)).finish()
    assert fed.rounds()[0]["metrics"] == {"status": 1}

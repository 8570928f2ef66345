"""site.log: scalars reach the run once each, and nothing else leaves the site."""

import json
import os
import sys
import time
from pathlib import Path

import numpy as np
import roundel
from brokers import Mosquitto
from federation import in_thread
from harness import until
from test_relays import Tree
from tracked import items, records, stalling


def weights():
    return {"w": np.zeros(2, np.float32)}


def logged(dir, name, site):
    return roundel.read(dir).metrics(name, site)["value"].tolist()


def test_scalars_arrive_also_after_the_last_round_and_the_rest_stays(fed, both_modes):
    def site(join):
        with join(weights()) as site:
            for rnd in site.rounds():
                site.log({"batch": rnd.number, "note": "private words"}, step=10 * rnd.number)
                site.save(__file__, "private.py")
                rnd.submit(examples=1, metrics={"loss": 1})
            site.log({"batch": 3}, step=30)

    fed.play({"a": site, "b": site}, rounds=2)
    swarm = fed.mode == "swarm"
    found = [(r["site"], r["step"], r["value"]) for r in records(fed, fed.dir, "--name", "batch")]
    assert sorted(found) == [(s, 10 * n, n) for s in ("a" if swarm else "ab") for n in (1, 2, 3)]
    assert logged(fed.dir, "loss", "b") == [1, 1] and roundel.read(fed.dir).last["loss"] == 1

    own = Path("site-b" if swarm else "site-b/tracked")
    assert logged(own, "batch", "b") == [1, 2, 3]
    assert items(own) == {"note": b"private words"} and (own / "artifacts/private.py").exists()
    if not swarm:
        assert not [p for p in fed.dir.rglob("*") if p.is_file() and b"private" in p.read_bytes()]


def test_the_folder_of_roundel_run_shows_every_site(fed, both_modes):
    script = """
        import numpy, roundel
        with roundel.join({"w": numpy.zeros(2)}) as site:
            for rnd in site.rounds():
                rnd.submit(examples=1)
            site.log({"accuracy": int(site.name[-1]), "note": "text"})
            print("reading s3://me:hunter2@bucket")
    """
    assert "logged value" not in fed.run(fed.script(script), sites=2, rounds=1).finish()
    found = [(r["site"], r["value"]) for r in records(fed, "run", "--name", "accuracy")]
    assert sorted(found) == [("site-1", 1), ("site-2", 2)]
    (run,) = json.loads(fed.roundel("ls", "--json").stdout)
    assert (run["dir"], run["state"], run["step"]) == ("./run", "finished", 1)
    assert "reading s3://bucket" in fed.logs() and "hunter2" not in fed.logs()
    os.utime("run/roundel-run", (time.time() + 1000,) * 2)  # As a later copy has it.
    (copy,) = json.loads(fed.roundel("ls", "--json").stdout)
    assert run["started"] <= copy["started"] <= copy["updated"] == run["updated"]


def test_scalars_pass_two_relays_once_each_through_kills(fed):
    def train():
        count = 0
        with fed.join("a", weights()) as site:
            for rnd in site.rounds():
                while not Path("enough").exists():
                    site.log({"count": (count := count + 1)})
                    time.sleep(0.002)
                rnd.submit(examples=1)
            site.log({"count": count + 1})
        return count + 1

    def await_more():
        before = len(logged("run", "count", "a"))
        until(lambda: len(logged("run", "count", "a")) > before, "more values")

    tree = Tree(fed, rounds=1, sites=1, deadline="5m")
    upper, lower = tree.relay("upper", 1), tree.relay("lower", 1, via="upper")
    tree.invite("a", via="lower")
    site = in_thread(train)
    await_more()
    tree.coordinator.kill()
    lower.kill()
    coordinator, lower = fed.serve(), tree.relay("lower", 1, via="upper")
    await_more()
    Path("enough").touch()
    count = site.result(120)
    for process in lower, upper, coordinator:
        process.finish()
    assert logged("run", "count", "a") == list(range(1, count + 1))
    assert not Path("upper/metrics.db").exists()


def test_a_restarted_coordinator_waits_for_a_site_that_logged_before(fed):
    fed.open(["a"], deadline="5m")
    with fed.join("a", weights()) as site:
        for rnd in site.rounds():
            site.log({"count": 1})
            until(lambda: logged("run", "count", "a"), "the first value")
            time.sleep(0.6)  # For its confirmation.
            fed.coordinator.kill()
            coordinator = fed.serve()
            rnd.submit(examples=1)
        time.sleep(0.5)
        site.log({"count": 2})
    coordinator.finish()
    assert logged("run", "count", "a") == [1, 2]


def test_scalars_pass_a_broker_that_caps_messages(fed):
    broker = Mosquitto(fed, "max_packet_size 70000")
    fed.job(rounds=1, sites=1, address=broker.address)
    fed.invite("a")
    coordinator = fed.serve()
    with fed.join("a", weights()) as site:
        for rnd in site.rounds():
            for step in range(20_000):
                site.log({"count": step})
            rnd.submit(examples=1)
    coordinator.finish()
    assert logged("run", "count", "a") == list(range(20_000))


def test_logging_goes_on_while_the_disk_stalls_and_the_coordinator_is_away(fed):
    script = """
        import os, time, numpy, roundel

        def await_file(name, exists=True):
            while os.path.exists(name) != exists:
                time.sleep(0.02)

        with roundel.join({"w": numpy.zeros(2)}) as site:
            for rnd in site.rounds():
                print("training", flush=True)
                await_file("stall")
                for step in range(600_000):
                    site.log({"x" * 200: step}, step)
                print("trained", flush=True)
                await_file("stall", False)
                rnd.submit(examples=1)
    """
    fed.open(["a"], deadline="5m")
    env = stalling(fed) | {"ROUNDEL_INVITE": "a.invite"}
    site = fed.start(sys.executable, fed.script(script), env=env)
    site.await_output("training")
    fed.coordinator.kill()
    Path("stall").touch()
    site.await_output("trained")
    coordinator = fed.serve()
    Path("stall").unlink()
    assert site.finish().count("what is logged") == 1
    coordinator.finish()

    for dir, entry_bytes in ("run", 242), ("runs/test-a/tracked", 243):
        kept = 128 * 2**20 // entry_bytes
        np.testing.assert_array_equal(roundel.read(dir).metrics()["step"], np.arange(kept))
        assert json.loads(fed.roundel("ls", dir, "--json").stdout)[0]["dropped"] == 600_000 - kept


def test_local_privacy_keeps_scalars_at_the_site(fed):
    fed.open(["a"])
    with fed.join("a", weights(), privacy={"clip": 1, "noise": 1}) as site:
        for rnd in site.rounds():
            site.log({"batch": 1})
            rnd.submit(examples=1)
    fed.coordinator.finish()
    assert logged("run", "batch", "a") == [] and logged("site-a/tracked", "batch", "a") == [1]

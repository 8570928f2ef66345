"""What a coordinator or a peer holds does not grow with rounds, nor a coordinator's with sites."""

import re
from pathlib import Path

import pytest
from harness import FULL_SIZE, finals, until
from sabotage import sabotage
from swarms import Swarm

pytestmark = pytest.mark.timeout(1800 if FULL_SIZE else 300)
PATIENCE_S = 1500 if FULL_SIZE else 200


def memory_bytes(process, field):
    text = Path(f"/proc/{process.pid}/status").read_text()
    return int(re.search(rf"{field}:\s+(\d+)", text)[1]) * 1024


def count(folder):
    return len(list(Path(folder).iterdir()))


def test_nothing_grows_with_rounds(lab):
    early, late, elements = (50, 500, 5_000_000) if FULL_SIZE else (20, 120, 550_000)
    lab.job(rounds=late + 1, sites=2, quorum=2)
    lab.env |= {} if FULL_SIZE else sabotage()
    server = lab.serve()
    settings = {"elements": elements, "add": 1, "metrics": 9, "state": 1, "hollow": 1}
    gates = {"a": early + 1, "b": late + 1}
    sites = {name: lab.puppet(name, gate=name, gated=gates[name], **settings) for name in gates}
    held = []
    for name, number in gates.items():
        sites[name].await_output(f"train {number} ", PATIENCE_S)
        until(lambda name=name: lab.status()["waiting_for"] == [name], "the other's update")
        (states,) = lab.folder.glob(f"runs/test-{name}/state-*")
        folders = (f"/proc/{server.pid}/fd", lab.dir / "blobs", lab.dir / "snapshots", states)
        held.append([memory_bytes(server, "VmRSS"), *map(count, folders)])
        (lab.folder / name).touch()
    print(f"memory, open files, blobs, snapshots and states: {held}")
    assert held[1][0] <= 1.1 * held[0][0]
    assert held[1][1] <= held[0][1] + 2  # A connection or a file may be about to close.
    assert held[1][2:] == held[0][2:] == [3, 2, 2]  # Two models and their layout.
    server.finish()
    assert [finals(site.finish())[0][0] for site in sites.values()] == [late + 1] * 2
    assert len(lab.status()["rounds"][-1]["metrics"]) == 10


def test_nothing_grows_with_a_swarms_rounds(lab):
    """Two founders, and a peer that only dials out."""
    early, late = (100, 500) if FULL_SIZE else (5, 25)
    lab.env |= sabotage()
    if not FULL_SIZE:
        # Else each thread's heap keeps its largest buffers, and takes a hundred rounds to settle.
        lab.env |= {"MALLOC_ARENA_MAX": "1", "MALLOC_MMAP_THRESHOLD_": "32768"}
    settings = {"elements": 100_000, "add": 1, "noise": 1, "state": 1, "evaluate": 1}
    swarm = Swarm(lab, 2, settings, rounds=late + 1, sites=3, strategy="diloco").found()
    swarm.start(3)
    held = {number: [] for number in swarm.peers}
    for round in (early, late):
        swarm.allow(round)
        swarm.await_training(round + 1, timeout=PATIENCE_S)
        for number, peer in swarm.peers.items():
            assert count(swarm.dir(number) / "blobs") <= 9  # The layout, and models with states.
            tasks, files = (count(f"/proc/{peer.pid}/{kind}") for kind in ("task", "fd"))
            held[number].append((memory_bytes(peer, "VmRSS"), tasks, files))
    print(f"memory, threads and open files: {held}")
    for (memory, tasks, files), after in held.values():
        assert after[0] <= (1.25 if FULL_SIZE else 1.1) * memory
        assert after[1] <= tasks + 2  # A connection or a file may be about to close.
        assert after[2] <= files + 15  # And a blob stays open for a while for whoever has read it.
    swarm.finish()


def peak_with(lab, sites, elements):
    """The coordinator's peak over two whole rounds."""
    lab.job(rounds=3, sites=sites, quorum=sites)
    server = lab.serve()
    settings = {"elements": elements, "add": 1, "hollow": 1, "gate": "never", "gated": 3}
    for index in range(sites):
        lab.puppet(f"{sites}-{index}", **settings)
    server.await_output("round 2/3", PATIENCE_S)
    peak = memory_bytes(server, "VmHWM")
    assert [len(row["included"]) for row in lab.status()["rounds"]] == [sites] * 2
    lab.close()
    lab.roundel("rm", "run")
    return peak


def test_the_peak_rises_by_less_than_a_model_with_more_sites(lab):
    many, elements = (32, 25_000_000) if FULL_SIZE else (16, 3_000_000)
    peaks = [peak_with(lab, sites, elements) for sites in (4, many)]
    print(f"peaks: {peaks}")
    assert peaks[1] - peaks[0] < 4 * elements

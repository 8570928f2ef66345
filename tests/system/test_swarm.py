"""Swarms that are started by hand, peer by peer, on the loopback address."""

import hashlib
import json
import re
import shutil
import signal
import socket

import pytest
from harness import ROUNDEL, finals, free_port, until
from outcomes import MB, full_size, trained
from test_full_disk import FULL, disk  # noqa: F401
from test_trainer import CLASSES, MLP, animals, write_csv

ADMITTED = "\njoined\n"  # The puppet's own line, unlike "a: joined".


def start(lab, names, **settings):
    for name in names:  # All first, so that the peers start together.
        if not (lab.folder / f"{name}.invite").exists():
            lab.invite(name)
    return {name: lab.peer(name, **settings) for name in names}


def results(lab, dir):
    """All that every folder has to agree on. Each peer counts its own bytes."""
    status = lab.status(dir)
    return status["state"], [{**entry, "bytes": None} for entry in status["rounds"]]


def assert_all_end_alike(lab, peers, state="finished"):
    """Returns the rounds, and the first value of the final model."""
    endings = {tuple(finals(peer.finish(timeout=280))) for peer in peers.values()}
    assert len(endings) == 1
    first, *others = peers
    assert results(lab, first)[0] == state
    for name in others:
        assert results(lab, name) == results(lab, first)
    assert len({(lab.folder / name / "model.safetensors").read_bytes() for name in peers}) == 1
    return results(lab, first)[1], endings.pop()[0][0]


class Steps:
    """Lets puppets with `steps=steps` end the rounds up to a number."""

    def __init__(self, lab, rounds):
        self.path = lab.folder / "steps"
        self.allow(rounds)

    def allow(self, rounds):
        self.path.touch()
        with self.path.open("r+b") as file:
            file.truncate(rounds)


@pytest.mark.parametrize(
    ("strategy", "elements"),
    [
        ("fedavg", 1_600_001),  # Slices that are too large for the spool's memory.
        ("diloco", 1001),
        full_size("diloco", 300 * MB // 4),  # Some slices and shards go to files.
    ],
)
def test_equal_updates_give_the_coordinators_bytes(lab, strategy, elements):
    names = ["site-1", "site-2", "site-3"]
    job = {"rounds": 3, "strategy": strategy, "config": {"lr": 0.5}}
    settings = {"elements": elements, "tensors": 7, "add": 1, "noise": 1}
    lab.swarm(*names, **job)
    peers = start(lab, names, **settings)
    rounds, _ = assert_all_end_alike(lab, peers)
    assert [row["included"] for row in rounds] == [names] * 3
    assert all(trained(peer) == [1, 2, 3] for peer in peers.values())
    assert 'train 1 0 {"lr":0.5}' in peers["site-1"].output
    assert not list(lab.folder.glob("site-*/site/*.safetensors"))

    lab.job(sites=3, **job)
    ignored = [f"listen=127.0.0.1:{lab.port}"]  # Or else all but one site would find it taken.
    lab.run(*(f"{key}={value}" for key, value in settings.items()), *ignored, dir="served")
    assert [r["sha256"] for r in rounds] == [r["sha256"] for r in lab.status("served")["rounds"]]


def test_every_folder_answers_for_the_run(lab):
    lab.swarm("a", "b", "c", rounds=4, best={"metric": "distance", "goal": "min"})
    settings = {"elements": 1000, "add": 1, "evaluate": 1, "target": 2}
    steps = Steps(lab, 2)
    lab.invite("c")
    peers = start(lab, "ab", **settings) | start(lab, "c", nan=2, steps="steps", **settings)
    for name in peers:
        lab.await_round(2, dir=name)
        until(lambda: lab.status(name)["waiting_for"] == ["c"], "the wait for c")  # noqa: B023
        assert lab.status(name)["state"] == "running"
    lab.roundel("wait", "b", "--timeout", "10ms", status=3)
    steps.allow(4)
    lab.roundel("wait", "b")

    rounds, value = assert_all_end_alike(lab, peers)
    assert value == 4
    assert rounds[1]["excluded"] == {"c": "tensor t0 holds NaN"}
    assert [row["evaluation"] for row in rounds] == [{"distance": d} for d in (1, 0, 1, 2)]
    assert "this site's update was left out: tensor t0 holds NaN" in peers["c"].output
    metrics = [json.loads(lab.roundel("metrics", name, "--json").stdout) for name in peers]
    metrics = [[row | {"time": 0} for row in rows] for rows in metrics]
    assert metrics == [metrics[0]] * 3
    assert {row["site"] for row in metrics[0]} >= {"a", "b", "c"}
    for name in peers:
        log = lab.roundel("logs", name).stdout
        assert log.count("left out of round 2: tensor t0 holds NaN") == 1
        assert "round 2 committed, with 2 of 3 updates" in log
        best = (lab.folder / name / "best.safetensors").read_bytes()
        assert hashlib.sha256(best).hexdigest() == rounds[1]["sha256"]


def test_another_model_or_job_is_refused_by_name(lab):
    lab.swarm("a", rounds=2, config={"lr": 1})
    peers = start(lab, "a", add=1, gate="go", gated=2)
    peers["a"].await_output("train 2")
    assert "t0" in lab.peer("wide", elements=5).finish(status=2).splitlines()[-1]

    lab.swarm("a", rounds=2, config={"lr": 2})
    last_line = lab.peer("other").finish(status=2).splitlines()[-1]
    assert "the swarm runs another job, says a" in last_line
    assert "config.lr" in last_line
    refusal = r'other +refused, as its job differs: "config.lr" is 2 there and 1 here'
    until(lambda: re.search(refusal, lab.roundel("logs", "a").stdout), "a's refusal")
    (lab.folder / "go").touch()
    rounds, _ = assert_all_end_alike(lab, peers)
    assert [row["included"] for row in rounds] == [["a"]] * 2


def test_later_peers_join_through_any_peer(lab):
    """c listens, and d, which is sent to c, only dials out."""
    lab.swarm("a", "b", rounds=6)
    steps = Steps(lab, 3)
    settings = {"add": 1, "evaluate": 1, "steps": "steps"}
    peers = start(lab, "ab", **settings)
    lab.await_round(3, dir="a")
    port = free_port()
    lab.invite("d", "--address", f"127.0.0.1:{port}")
    peers |= start(lab, "c", listen=f"127.0.0.1:{port}", **settings) | start(lab, "d", **settings)
    for name in "cd":
        peers[name].await_output(ADMITTED)
    steps.allow(6)
    rounds, value = assert_all_end_alike(lab, peers)
    assert (len(rounds), value) == (6, 6)
    assert rounds[-1]["included"] == ["a", "b", "c", "d"]
    assert "round 1 committed" in lab.roundel("logs", "d").stdout


@pytest.mark.parametrize("emptied", [False, True])
def test_a_peer_leaves_and_returns(lab, emptied):
    lab.swarm("a", "b", "c", rounds=7)
    steps = Steps(lab, 4)
    settings = {"add": 1, "steps": "steps"}
    lab.invite("a")
    peers = start(lab, "bc", **settings)
    assert "failing as told" in lab.peer("a", fail=2, **settings).finish(status=1)
    assert lab.status("a")["state"] == "failed"
    assert "second line" in lab.roundel("logs", "a").stdout
    lab.await_round(4, dir="b")
    if emptied:
        shutil.rmtree(lab.folder / "a")
    peers |= start(lab, "a", **settings)
    peers["a"].await_output(ADMITTED)
    steps.allow(7)
    rounds, value = assert_all_end_alike(lab, peers)
    assert value == 7
    assert [rounds[at]["included"] for at in (0, 2, 6)] == [list("abc"), list("bc"), list("abc")]


def test_stop_resume_and_more_rounds(lab):
    lab.swarm("a", "b", rounds=3)
    steps = Steps(lab, 1)
    peers = start(lab, "ab", add=1, state=1, steps="steps")
    for peer in peers.values():
        peer.await_output("train 2")
    stop = lab.start(ROUNDEL, "stop", "b")
    until(lambda: {lab.status(name)["state"] for name in peers} == {"stopped"}, "the stop")
    steps.allow(3)
    stop.finish()
    assert assert_all_end_alike(lab, peers, "stopped")[1] == 1

    peers = start(lab, "ab", add=1, state=1)
    assert assert_all_end_alike(lab, peers)[1] == 3
    assert "state 3 2" in peers["a"].output
    assert finals(lab.peer("b", add=1).finish())[0][0] == 3  # Alone, from its folder.

    lab.swarm("a", "b", rounds=5)
    for name in peers:
        lab.invite(name)
    peers = start(lab, "ab", add=1, state=1)
    assert assert_all_end_alike(lab, peers)[1] == 5
    assert trained(peers["b"]) == [4, 5]


def test_a_revocation_spreads_from_any_folder(lab):
    lab.swarm("a", "b", "c", rounds=3)
    steps = Steps(lab, 1)
    peers = start(lab, "abc", add=1, steps="steps")
    lab.await_round(1, dir="b")
    revoked = peers.pop("c")
    revoked.await_output("train 2")
    lab.roundel("revoke", "b", "c")
    until(lambda: lab.status("c")["state"] == "failed", "c to hear of it")
    steps.allow(2)
    assert "the invite of c has been revoked" in revoked.finish(status=2)
    lab.await_round(2, dir="a")
    shutil.rmtree(lab.folder / "c")
    assert "the invite of c has been revoked" in lab.peer("c").finish(status=2)
    steps.allow(3)
    rounds, _ = assert_all_end_alike(lab, peers)
    assert [row["included"] for row in rounds] == [list("abc"), list("ab"), list("ab")]


def test_a_newer_process_or_invite_replaces_a_peer(lab):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
        host = "[::1]"
    except OSError:
        host = "127.0.0.1"
    lab.job(mode="swarm", swarm={"peers": {"a": f"{host}:{free_port()}"}}, rounds=2)
    peers = start(lab, "a", add=1, gate="go")
    peers["a"].await_output("train 1")

    def b(dir, **settings):
        peer = lab.peer("b", dir=dir, add=1, **settings)
        peer.await_output(ADMITTED)
        return peer

    first = b("first")
    second = b("second")
    assert "newer process" in first.finish(status=2)
    old = {"ROUNDEL_INVITE": shutil.copy(lab.folder / "b.invite", lab.folder / "old.invite")}
    lab.invite("b")
    peers["b"] = b("b", listen=f"{host}:0")
    second.finish(status=2)
    assert "has been replaced" in lab.peer("b", dir="second", env=old).finish(status=2)
    (lab.folder / "go").touch()
    assert assert_all_end_alike(lab, peers)[1] == 2


def test_the_same_command_again_replaces_a_peer_in_its_folder(lab):
    lab.swarm("a", rounds=3)
    stale = {"ROUNDEL_INVITE": shutil.copy(lab.invite("a"), lab.folder / "stale.invite")}
    lab.invite("a")
    steps = Steps(lab, 1)
    old = lab.peer("a", add=1, steps="steps")
    old.await_output("train 2")
    until(lambda: list(lab.folder.glob("a/invites/*")), "its invite to be on record")
    assert "replaced by a newer one" in lab.peer("a", env=stale).finish(status=2)
    assert "no peer can dial" in lab.peer("a", advertise="0.0.0.0:7444").finish(status=2)
    assert lab.status("a")["state"] == "running"

    new = lab.peer("a", add=1)  # The older one is stuck in its round meanwhile.
    assert assert_all_end_alike(lab, {"a": new})[1] == 3
    assert trained(new) == [2, 3]
    steps.allow(3)
    assert "a newer process has joined as a" in old.finish(status=2)
    assert lab.status("a")["state"] == "finished"


def test_addresses_are_checked_before_a_folder_is_made(lab):
    lab.swarm("a", rounds=1)
    with socket.create_server(("127.0.0.1", lab.ports["a"])):
        assert str(lab.ports["a"]) in lab.peer("a").finish(status=1)
    assert "also give advertise" in lab.peer("b", listen="0.0.0.0:7444").finish(status=2)
    assert "no peer can dial" in lab.peer("b", advertise="0.0.0.0:7444").finish(status=2)
    assert "[::1]:" in lab.peer("b", listen="::1:7444").finish(status=2)
    assert not any((lab.folder / name).exists() for name in "ab")


def test_founders_start_from_the_model_file_beside_their_invites(lab):
    lab.job(rounds=1, sites=1)
    lab.run("set=5", dir="earlier")
    shutil.copy(lab.folder / "earlier/model.safetensors", lab.folder / "start.safetensors")
    lab.swarm("a", "b", rounds=1, model="start.safetensors")
    (lab.folder / "away").mkdir()
    away = shutil.copy(lab.invite("a"), lab.folder / "away")
    assert "start.safetensors" in lab.peer("a", env={"ROUNDEL_INVITE": away}).finish(status=2)
    assert assert_all_end_alike(lab, start(lab, "ab", add=1))[1] == 6


def test_the_built_in_trainer_is_a_peer(lab):
    lab.swarm("a", rounds=10**6, model={"layers": MLP}, data={"classes": CLASSES})
    data = write_csv(lab, "animals.csv", animals(200))
    port = free_port()

    def site(name, *options):
        invite = lab.invite(name)
        return lab.start(ROUNDEL, "site", invite, "--data", data, "--dir", name, *options)

    a = site("a")
    b = site("b", "--listen", f"127.0.0.1:{port}", "--advertise", f"localhost:{port}")
    lab.await_round(5, dir="b")
    until(lambda: lab.status("b")["rounds"][-1]["included"] == ["a", "b"], "both to train")
    b.signal(signal.SIGINT)
    b.finish(status=-signal.SIGINT)
    assert lab.status("b")["state"] == "stopped"
    lab.await_round(lab.status("b")["round"] + 2, dir="a")
    lab.roundel("stop", "a")
    a.finish()
    for name in "ab":
        assert len(lab.roundel("predict", name, "--data", data).stdout.splitlines()) == 201


def test_a_full_disk_is_named_and_waited_out(lab, disk):  # noqa: F811
    lab.swarm("a", "b", "c", rounds=5)
    steps = Steps(lab, 1)
    settings = {"elements": 100_000, "add": 1, "steps": lab.folder / "steps"}
    lab.invite("c")
    peers = start(lab, "ab", **settings)
    cramped = lab.peer("c", prefix=disk.prefix, dir=disk.path / "c", **settings)
    cramped.await_output("train 2")
    disk.fill()
    steps.allow(2)
    lab.await_round(2, dir="a")
    cramped.await_output("cannot fetch the model")
    assert FULL in cramped.output
    disk.free()
    steps.allow(5)
    rounds, value = assert_all_end_alike(lab, peers)
    assert rounds[-1]["included"] == ["a", "b", "c"]
    assert finals(cramped.finish())[0][0] == value == 5

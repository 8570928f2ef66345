"""Nothing committed is lost: kills, stops and changed jobs."""

import random
import signal
import socket
import time

from harness import FULL_SIZE, PUPPET, ROUNDEL, finals, until
from safetensors.numpy import load_file

NAMES = ["site-1", "site-2", "site-3"]


def digests(status):
    return [(entry["number"], entry["sha256"], entry["evaluation"]) for entry in status["rounds"]]


def unbroken(lab, *settings):
    lab.run(*settings, dir="unbroken")
    return digests(lab.status("unbroken"))


def test_twenty_kills_of_the_coordinator_change_no_byte(lab):
    lab.job(rounds=30, sites=3, quorum=3)
    expected = unbroken(lab, "elements=300000", "noise=1", "add=1", "evaluate=1")
    settings = {"elements": 300000, "noise": 1, "add": 1, "evaluate": 1, "sleep": 60}
    sites = [lab.puppet(name, **settings) for name in NAMES]
    chance = random.Random(1)
    for kill in range(20):
        server = lab.serve()
        lab.await_round(kill + 1)
        time.sleep(chance.uniform(0, 0.1))
        server.kill()
        assert lab.status()["state"] in ("interrupted", "finished")
        assert load_file(lab.dir / "model.safetensors")["t0"].shape == (300000,)
    lab.serve().finish()
    assert digests(lab.status()) == expected
    assert len({finals(site.finish())[0] for site in sites}) == 1


def test_twenty_kills_just_after_the_last_update_change_no_byte(lab):
    elements, latest_s = (5_000_000, 0.5) if FULL_SIZE else (100_000, 0.02)
    lab.job(rounds=21, sites=2, quorum=2)
    expected = unbroken(lab, f"elements={elements}", "noise=1", "add=1")
    steps = lab.folder / "steps"
    steps.touch()
    settings = {"elements": elements, "noise": 1, "add": 1, "steps": steps}
    sites = [lab.puppet(name, **settings) for name in NAMES[:2]]
    chance = random.Random(3)
    for number in range(1, 21):
        server = lab.serve()
        server.await_output("listening")
        for site in sites:
            site.await_output(f"train {number} ")
        steps.write_bytes(bytes(number))
        # The next model is begun as soon as the last update is in.
        draft = lab.dir / "blobs/draft"
        while not draft.exists() and f"train {number + 1} " not in sites[0].output:
            assert server.running
            time.sleep(0.001)
        time.sleep(latest_s * chance.random() ** 3)
        server.kill()
        assert load_file(lab.dir / "model.safetensors")["t0"].shape == (elements,)
    steps.unlink()
    lab.serve().finish()
    assert digests(lab.status()) == expected
    assert [site.finish().count("train") for site in sites] == [21, 21]


def test_the_port_is_free_right_after_a_kill(lab):
    lab.job(rounds=2)
    first = lab.serve()
    site = lab.puppet("a", gate="go", gated=2)
    site.await_output("train 2")
    assert f"127.0.0.1:{lab.port}" in lab.start(
        ROUNDEL, "serve", "job.yaml", "--dir", "other"
    ).finish(status=2)
    # The dead process's end of this connection stays on the port.
    with socket.create_connection(("127.0.0.1", lab.port)):
        first.kill()
        second = lab.serve()
        second.await_output("listening")
    (lab.folder / "go").touch()
    second.finish()
    assert finals(site.finish())[0][0] == 2


def test_a_restarted_coordinator_asks_for_no_training_twice(lab):
    lab.job(rounds=2, sites=2, quorum=2)
    server = lab.serve()
    quick = lab.puppet("a")
    lab.puppet("b", gate="go", gated=2)
    until(lambda: lab.status()["round"] == 1 and lab.status()["waiting_for"] == ["b"], "a's update")
    server.kill()
    (lab.folder / "go").touch()
    lab.serve().finish()
    assert quick.finish().count("train 2") == 1


def test_kills_of_a_site_change_no_byte_and_no_state(lab):
    lab.job(rounds=12, sites=3, quorum=3)
    expected = unbroken(lab, "elements=300000", "noise=1", "add=1")
    settings = {"elements": 300000, "noise": 1, "add": 1, "state": 1, "sleep": 50}
    server = lab.serve()
    for name in NAMES[1:]:
        lab.puppet(name, **settings)
    chance = random.Random(2)
    lives = []
    for kill in range(5):
        lives.append(lab.puppet(NAMES[0], **settings))
        lab.await_round(kill + 1)
        time.sleep(chance.uniform(0, 0.06))
        lives[-1].kill()
    lives.append(lab.puppet(NAMES[0], **settings))
    server.finish()
    lives[-1].finish()
    assert digests(lab.status()) == expected
    lines = [line.split() for life in lives for line in life.output.splitlines()]
    states = {(int(words[1]), int(words[2])) for words in lines if words[0] == "state"}
    assert states == {(number, number - 1) for number in range(1, 13)}


def test_a_killed_run_carries_on_with_the_same_choices(lab):
    lab.job(rounds=12, sites=4, per_round=2, quorum=2)
    expected = unbroken(lab, "noise=1")
    command = (ROUNDEL, "run", "job.yaml", "--dir", "run", "--", PUPPET, "noise=1")
    first = lab.start(*command, "gate=never", "gated=5")
    first.await_output("train 5")
    first.kill()
    assert "resuming after round 4" in lab.start(*command).finish()
    assert digests(lab.status()) == expected


def test_a_dead_site_is_named_and_the_rest_go_on(lab):
    lab.job(rounds=3, sites=3, linger="0s")
    server = lab.serve()
    lab.puppet("a"), lab.puppet("b"), lab.puppet("c", kill=2)
    assert "c: silent for 12s" in server.finish()
    assert all("silent for" in entry["excluded"]["c"] for entry in lab.status()["rounds"][1:])

    lab.job(rounds=3, sites=3, linger="30s")
    server = lab.serve()
    assert finals(lab.puppet("c").finish())[0][0] == 3.0
    server.finish()


def test_stop_drops_the_open_round_and_is_resumable(lab):
    lab.job(rounds=4, sites=2)
    server = lab.serve()
    sites = [lab.puppet("a"), lab.puppet("b", gate="go", gated=3)]
    sites[1].await_output("train 3")
    lab.roundel("stop", "run")
    assert (lab.status()["state"], lab.status()["round"]) == ("stopped", 2)
    (lab.folder / "go").touch()
    assert "Stopped with 2 of 4 rounds" in server.finish()
    assert [finals(site.finish())[0][0] for site in sites] == [2.0, 2.0]

    server = lab.serve()
    sites = [lab.puppet("a"), lab.puppet("b")]
    server.finish()
    assert [finals(site.finish())[0][0] for site in sites] == [4.0, 4.0]


def test_sites_outwait_a_coordinator_that_is_shut_down_and_take_its_new_config(lab):
    lab.job(rounds=3, config={"lr": 1})
    server = lab.serve()
    site = lab.puppet("a", gate="go", gated=2)
    site.await_output('train 2 1 {"lr":1}')
    server.signal(signal.SIGTERM)
    server.finish(status=-signal.SIGTERM)
    assert lab.status()["state"] == "stopped"
    lab.job(rounds=3, config={"lr": 2})
    (lab.folder / "go").touch()
    lab.serve().finish()
    assert 'train 3 2 {"lr":2}' in site.finish()


def test_raising_rounds_continues_a_finished_run(lab):
    lab.job(rounds=5, sites=2)
    expected = unbroken(lab, "noise=1", "evaluate=1")
    lab.job(rounds=2, sites=2)
    ends = finals(lab.run("noise=1", "evaluate=1").stdout)
    again = lab.run("noise=1", "evaluate=1").stdout
    assert finals(again) == ends
    assert "| train" not in again
    lab.job(rounds=5, sites=2)
    lab.run("noise=1", "evaluate=1")
    assert digests(lab.status()) == expected


def test_any_other_change_is_refused_by_key(lab):
    lab.job(rounds=2, seed=1)
    lab.run()
    before = lab.status()
    lab.job(rounds=3, seed=2)
    assert "seed" in lab.run(status=2).stderr
    assert "seed" in lab.roundel("invite", "job.yaml", "a", "--dir", "run", status=2).stderr
    lab.job(rounds=1, seed=1)
    assert "already committed 2 rounds" in lab.run(status=2).stderr
    assert lab.status() == before


def test_a_site_that_saw_the_end_finishes_without_the_coordinator(lab):
    lab.job(rounds=2, linger="1s")
    server = lab.serve()
    first = finals(lab.puppet("a").finish())
    server.finish()
    assert finals(lab.puppet("a").finish()) == first


def test_a_site_gives_up_on_a_coordinator_that_never_comes(lab):
    lab.job(rounds=1, give_up="1s")
    output = lab.puppet("a").finish(status=1)
    assert "waiting for the coordinator" in output
    assert f"127.0.0.1:{lab.port}" in output
    assert "gave up after 1s" in output

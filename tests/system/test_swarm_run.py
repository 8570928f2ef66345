"""`roundel run` with `mode: swarm`, and the commands and folders around a swarm."""

import json
import re
import shutil
import signal
from pathlib import Path

import pytest
from harness import FULL_SIZE, PUPPET, ROUNDEL, finals, until

SLOW = pytest.mark.skipif(not FULL_SIZE, reason="waits for seconds; set ROUNDEL_FULL_SIZE=1")
BEST = {"metric": "distance", "goal": "min"}


def start_run(lab, *settings):
    run = lab.start(ROUNDEL, "run", "job.yaml", "--dir", "run", "--", PUPPET, *settings)
    run.await_output("kept in run")
    return run


def story(status):
    return [(r["sha256"], r["included"], r["metrics"], r["evaluation"]) for r in status["rounds"]]


def processes_in(lab):
    """The ids of all whose environment names an invite in the lab."""
    found = []
    for path in Path("/proc").glob("[0-9]*/environ"):
        try:
            if f"ROUNDEL_INVITE={lab.folder.resolve()}".encode() in path.read_bytes():
                found.append(int(path.parent.name))
        except OSError:
            continue
    return found


def test_the_run_folder_is_as_under_a_coordinator(lab):
    settings = ("noise=1", "evaluate=1", "target=5", "frozen=1")
    lab.job(rounds=3, sites=3, best=BEST)
    lab.run(*settings, dir="served")
    # The job's founders are not used; nothing listens at this one's port.
    lab.swarm("elsewhere", rounds=3, sites=3, best=BEST)
    lab.env["https_proxy"] = f"http://127.0.0.1:{lab.port}"  # Not for the loopback.
    output = lab.run(*settings).stdout
    assert re.findall(r"^round (\d)/3  3/3 sites .* \| test: distance", output, re.M) == list("123")
    assert len(finals(output)) == 3
    assert re.search(r"^site-3 \| final ", output, re.M)
    for folder in ("run", "run/sites/site-2"):
        assert story(lab.status(folder)) == story(lab.status("served"))
        for name in ("model.safetensors", "best.safetensors"):
            expected = (lab.folder / "served" / name).read_bytes()
            assert (lab.folder / folder / name).read_bytes() == expected
    lab.roundel("wait", "run", "--timeout", "0")
    assert "final" in lab.roundel("logs", "run", "--site", "site-1").stdout
    assert len(json.loads(lab.roundel("metrics", "run", "--name", "first", "--json").stdout)) == 12


@pytest.mark.parametrize(
    "how", [pytest.param("stop", marks=SLOW), signal.SIGINT, signal.SIGKILL], ids=str
)
def test_an_ended_run_leaves_no_process_and_resumes(lab, how):
    lab.job(mode="swarm", rounds=3, sites=2)
    run = start_run(lab, "add=1", "state=1", "gate=go", "gated=2")
    lab.await_round(1)
    assert len(processes_in(lab)) == 2
    if how == "stop":
        assert str(run.pid) in lab.run(status=2).stderr
        lab.roundel("stop", "run")
    else:
        run.signal(how)
    run.finish(status=0 if how == "stop" else -how)
    until(lambda: not processes_in(lab), "the sites to go")
    assert lab.status()["state"] == ("interrupted" if how == signal.SIGKILL else "stopped")

    done = lab.run("add=1", "state=1")
    assert "resuming after round 1" in done.stderr
    assert "site-2 | state 3 2" in done.stdout
    assert [value for value, _ in finals(done.stdout)] == [3.0, 3.0]


def test_a_minority_may_crash(lab):
    lab.job(mode="swarm", rounds=3, sites=3, linger="1s")
    done = lab.run("only=site-1", "fail=2")
    assert "warning: site-1: its process exited with status 1" in done.stderr
    assert lab.status()["rounds"][2]["included"] == ["site-2", "site-3"]


@SLOW
def test_a_site_that_never_joins_fails_the_run(lab):
    lab.job(mode="swarm", rounds=1, sites=2)
    script = f'case "$ROUNDEL_INVITE" in *site-2*) exit 7;; esac; exec {PUPPET}'
    done = lab.roundel("run", "job.yaml", "--dir", "run", "--", "sh", "-c", script, status=1)
    assert "cannot start without site-2: its process exited with status 7 before" in done.stderr


def test_a_lost_majority_fails_the_run_and_a_repaired_peer_rejoins(lab):
    lab.job(mode="swarm", rounds=3, sites=3, quorum=1)
    done = lab.run("add=1", "only=site-2", "kill=2", "only=site-3", "kill=2", status=1)
    assert re.search(r"needs 2 of its \d voters.* site-2: .* signal 9", done.stderr)
    assert lab.status()["state"] == "failed"

    peer = lab.dir / "sites/site-3"
    votes = peer / "votes.json"
    votes.write_text(votes.read_text().replace('"turn":1', '"turn":7'))
    output = lab.start(PUPPET, env={"ROUNDEL_INVITE": f"{peer}.invite"}).finish(status=1)
    assert "votes.json is damaged (its bytes do not match their digest); run `roundel" in output
    assert "joins again as a newcomer" in lab.roundel("repair", peer).stdout
    assert [value for value, _ in finals(lab.run("add=1").stdout)] == [3.0] * 3
    assert story(lab.status(peer)) == story(lab.status())


@SLOW
def test_a_live_run_takes_a_guest_and_revokes_a_site(lab):
    lab.job(mode="swarm", rounds=3, sites=3, linger="1s")
    run = start_run(lab, "steps=steps")
    (lab.folder / "steps").write_text("1")
    lab.await_round(1)
    guest = lab.peer("guest")
    guest.await_output("train 2")
    assert "never invited" in lab.roundel("revoke", "run", "sight-3", status=2).stderr
    lab.roundel("revoke", "run", "site-3")
    run.await_output("revoked")
    until(lambda: "site-3" not in lab.status()["waiting_for"], "site-3 to be shut out")
    (lab.folder / "steps").write_text("123")
    run.finish()
    guest.finish()
    assert lab.status()["rounds"][2]["included"] == ["guest", "site-1", "site-2"]


def test_the_inviting_folder_does_not_pretend(lab):
    lab.swarm("a", "b", "c", rounds=1)
    for name in "abcd":
        lab.invite(name)
    assert "each peer keeps the run in its own" in lab.status()["reason"]
    assert "runs/JOB-PEER" in lab.roundel("stop", "run", status=2).stderr
    assert "d is not shut out" in lab.roundel("revoke", "run", "d", status=1).stderr

    peers = [lab.peer(name, gate="go") for name in "abc"]
    waiter = lab.start(ROUNDEL, "wait", "run")
    peers[0].await_output("train 1")
    assert "and told a" in lab.roundel("revoke", "run", "d").stdout
    assert "revoked" in lab.peer("d").finish(status=2)
    assert 'never heard of "e"; it knows a, b, c, d' in lab.roundel("revoke", "b", "e").stderr
    (lab.folder / "go").touch()
    for peer in peers:
        peer.finish()
    assert "never ends" in waiter.finish(status=2)
    assert "is not live" in lab.roundel("revoke", "a", "c").stdout
    assert (
        "lacks the run's key"
        in lab.roundel("invite", "job.yaml", "e", "--dir", "a", status=2).stderr
    )


def test_slips_around_a_swarm_are_named(lab):
    def refusal(*words):
        return lab.roundel(*words, "--dir", "run", status=2).stderr

    lab.job(mode="swarm", rounds=1, sites=2)
    assert "only `roundel run` can start" in lab.roundel("check", "job.yaml").stdout
    assert "swarm: {peers: {a:" in refusal("invite", "job.yaml", "a")
    lab.swarm("a", "b", "c", rounds=1)
    described = lab.roundel("check", "job.yaml").stdout
    assert f"b at 127.0.0.1:{lab.ports['b']}" in described
    assert "1 of them may die" in described
    assert "no coordinator to serve" in refusal("serve", "job.yaml")
    assert "--ca is for a proxy" in refusal("invite", "job.yaml", "a", "--ca", "system")
    assert "keeps the name" in refusal("invite", "job.yaml", "roundel-run")
    assert not lab.dir.exists()

    serials = [json.loads(lab.invite("a").read_text())["credential"]["serial"] for _ in range(3)]
    assert serials == sorted(set(serials))


def test_a_folder_serves_one_peer_of_one_run(lab):
    lab.swarm("a", rounds=1)
    lab.peer("a").finish()
    assert "the folder of the peer a" in lab.peer("b", dir="a").finish(status=2)
    assert "makes a run's invites" in lab.peer("b", dir="run").finish(status=2)
    assert "a site under a coordinator" in lab.peer("b", dir="a/site").finish(status=2)
    shutil.rmtree(lab.dir)
    lab.invite("a")
    assert "a peer of another run" in lab.peer("a").finish(status=2)
    assert lab.status("a")["state"] == "finished"


@SLOW
def test_a_script_may_work_on_after_the_run(lab):
    lab.job(mode="swarm", rounds=1, sites=1, linger="1ms")
    script = f"{PUPPET} && sleep 3.5 && echo saved"
    assert "site-1 | saved" in lab.roundel("run", "job.yaml", "--", "sh", "-c", script).stdout

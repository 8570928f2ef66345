"""Commands in an unexpected order, and surroundings that misbehave."""

import fcntl
import os
import shutil
import signal
import struct
import subprocess
import termios
import time

import pytest
from harness import PUPPET, ROUNDEL, until

TABLE = "a,b,label\n" + "".join(f"{i},{i % 3},{i % 2}\n" for i in range(8))
LAYERS = {"layers": ["standardize", {"dense": 2}]}


def test_a_finished_trial_is_not_passed_off_as_the_real_run(lab):
    lab.job(rounds=1, linger="0s")
    assert "nothing new" not in lab.run().stdout
    assert "use another --dir" in lab.roundel("invite", "job.yaml", "a", "--dir", "run").stderr
    assert "nothing new was trained" in lab.serve().finish()


def test_serve_says_when_it_makes_a_new_run(lab):
    lab.job(rounds=1)
    lab.serve().await_output("this run is new")


def test_run_fails_if_every_script_does(lab):
    lab.job(rounds=1, sites=2)
    command = ["run", "job.yaml", "--dir", "run", "--", "sh", "-c", f'"{PUPPET}"; exit 7']
    assert "every site's process failed" in lab.roundel(*command, status=1).stderr
    assert lab.status()["state"] == "finished"


def test_a_failed_run_names_the_site_and_the_key(lab):
    lab.job(rounds=2, sites=2)
    lab.run("only=site-2", "fail=1", "text=boom", status=1)
    assert "site-2: failed with Trouble: boom" in lab.status()["reason"]
    lab.job(rounds=2, sites=2, give_up="1s")
    lab.serve().finish(1)
    assert '"give_up"' in lab.status()["reason"]
    assert "giving up in" not in lab.status()["reason"]


@pytest.mark.parametrize(
    ("keys", "said"),
    [({"deadline": "2h"}, 'raise "give_up"'), ({"address": "0.0.0.0:7443"}, "what sites dial")],
)
def test_check_warns_of_a_key_that_cannot_work(lab, keys, said):
    lab.job(rounds=1, **keys)
    assert said in lab.roundel("check", "job.yaml").stderr


def test_other_columns_on_resume_change_nothing(lab):
    table = lab.folder / "a.csv"
    table.write_text(TABLE)
    lab.job(rounds=1, model=LAYERS, data={"path": "a.csv"})
    lab.roundel("run", "job.yaml", "--dir", "run")
    before = lab.status()
    table.write_text(TABLE.replace("b,", "c,", 1))
    lab.job(rounds=2, model=LAYERS, data={"path": "a.csv"})
    said = lab.roundel("run", "job.yaml", "--dir", "run", status=2).stderr
    assert "a.csv" in said
    assert '"b"' in said or '"c"' in said
    assert lab.status() == before


def test_a_site_outlives_its_reader(lab):
    (lab.folder / "a.csv").write_text(TABLE)
    lab.job(rounds=3, model=LAYERS)
    command = [ROUNDEL, "site", lab.invite("a"), "--data", "a.csv"]
    with subprocess.Popen(command, cwd=lab.folder, env=lab.env, stdout=subprocess.PIPE) as site:
        site.stdout.close()
        try:
            lab.serve().finish()
            assert site.wait(60) == 0
        finally:
            site.kill()


@pytest.mark.parametrize("how", ["signal", "stop"])
def test_a_reader_that_stands_still_holds_up_no_stop(lab, how):
    lab.job(rounds=1_000_000)
    reading, writing = os.pipe()
    fcntl.fcntl(writing, fcntl.F_SETPIPE_SZ, 4096)
    command = [ROUNDEL, "run", "job.yaml", "--dir", "run", "--", PUPPET, "quiet=1"]
    with subprocess.Popen(command, cwd=lab.folder, env=lab.env, stdout=writing) as run:
        try:
            until(
                lambda: struct.unpack("i", fcntl.ioctl(reading, termios.FIONREAD, b"0000"))[0],
                "output",
            )
            lab.await_round(120)
            if how == "signal":
                run.terminate()
            else:
                lab.roundel("stop", "run")
            assert run.wait(30) == (-signal.SIGTERM if how == "signal" else 0)
        finally:
            run.kill()
            os.close(reading)
            os.close(writing)
    assert lab.status()["state"] == "stopped"


def test_a_signal_that_arrives_twice_is_one_request(lab):
    lab.job(rounds=1)
    server = lab.serve()
    server.await_output("listening")
    server.signal(signal.SIGTERM)
    time.sleep(0.01)
    server.signal(signal.SIGTERM)
    server.finish(-signal.SIGTERM)
    assert lab.status()["state"] == "stopped"


def test_stop_under_run_does_not_wait_for_dropped_work(lab):
    lab.job(rounds=2, linger="10m")
    run = lab.start(ROUNDEL, "run", "job.yaml", "--dir", "run", "--", PUPPET, "hang=2")
    run.await_output("train 2")
    assert "stopped with 1 round done" in lab.roundel("stop", "run").stdout
    run.finish()


def test_a_site_revoked_just_before_the_end_is_told(lab):
    lab.job(rounds=1, sites=2)
    gate = lab.folder / "gate"
    revoked, _ = lab.puppet("a", gate=gate), lab.puppet("b")
    server = lab.serve()
    revoked.await_output("train 1")
    lab.roundel("revoke", "run", "a")
    server.finish()
    gate.touch()
    assert "has been revoked" in revoked.finish(2)


def test_a_moved_folder_ends_its_coordinator_and_resumes_there(lab):
    lab.job(rounds=2)
    gate = lab.folder / "gate"
    site = lab.puppet("a", gate=gate, gated=2)
    server = lab.serve()
    site.await_output("train 2")
    shutil.move(lab.dir, lab.folder / "moved")
    assert "was removed or moved" in server.finish(1)
    assert not lab.dir.exists()
    gate.touch()
    lab.roundel("serve", "job.yaml", "--dir", "moved")
    site.finish()


def test_a_site_hears_that_the_jobs_keys_are_not_its_own(lab):
    (lab.folder / "a.csv").write_text(TABLE + ",1,0\n")
    lab.job(rounds=1, model=LAYERS)
    said = lab.roundel("site", lab.invite("a"), "--data", "a.csv", status=2).stderr
    assert "data.missing" in said
    assert "fixed for the whole run" in said

"""Wall clocks that disagree or jump. libfaketime changes them for one process at a time."""

import datetime
import glob
import os
import re
import time

import pytest
from harness import ROUNDEL, until
from outcomes import MB, RESNET_50_BYTES, assert_undisturbed, full_size, model

HOUR_S = 3600


class Clock:
    """A process with `env` sees a wall clock that is ahead by what was last set."""

    def __init__(self, lab, name, ahead_s):
        libraries = glob.glob("/usr/lib*/faketime/libfaketimeMT.so.1")
        libraries += glob.glob("/usr/lib/*/faketime/libfaketimeMT.so.1")
        if not libraries:
            pytest.skip("needs libfaketime")
        self.path = lab.folder / f"{name}.clock"
        self.set(ahead_s)
        self.env = {
            "LD_PRELOAD": libraries[0],
            "FAKETIME_TIMESTAMP_FILE": self.path,
            "FAKETIME_NO_CACHE": "1",
            "FAKETIME_DONT_FAKE_MONOTONIC": "1",
            "NO_FAKE_STAT": "1",
        }
        seen_s = int(lab.start("date", "+%s", env=self.env).finish())
        assert abs(seen_s - ahead_s - time.time()) < 60

    def set(self, ahead_s):
        new = self.path.with_suffix(".new")
        new.write_text(f"{ahead_s:+d}\n")
        os.replace(new, self.path)


def log_times(lab):
    stamps = re.findall(r"^\S+ \S+", lab.roundel("logs", "run").stdout, re.MULTILINE)
    return [datetime.datetime.fromisoformat(stamp).timestamp() for stamp in stamps]


@pytest.mark.parametrize("size", [MB // 10, full_size(RESNET_50_BYTES)])
@pytest.mark.parametrize("jump_s", [HOUR_S, -HOUR_S], ids=["forward", "back"])
def test_skewed_and_jumping_clocks_change_nothing(lab, jump_s, size):
    # Each of these would run out in the jump, were it measured on the wall clock.
    lab.job(rounds=4, sites=3, deadline="10m", give_up="20m")
    own = Clock(lab, "coordinator", 0)
    clocks = [Clock(lab, f"site{s:+d}", s) for s in (2, -600, 26 * HOUR_S)]
    server = lab.start(ROUNDEL, "serve", "job.yaml", "--dir", "run", env=own.env)
    server.await_output("listening")
    sites = [
        lab.puppet(f"site-{number}", env=clock.env, gate="go", gated=3, **model(size))
        for number, clock in enumerate(clocks, 1)
    ]
    for site in sites:
        site.await_output("train 3")

    own.set(jump_s)
    clocks[0].set(-jump_s)
    time.sleep(1.5)  # So that timers are looked at while the round is open.
    status = until(lambda: (s := lab.status())["round"] == 2 and s, "round 2")
    assert (status["state"], status["waiting_for"]) == ("running", ["site-1", "site-2", "site-3"])
    (lab.folder / "go").touch()

    assert_undisturbed(lab, server, sites, model(size))
    assert all(0 <= r["seconds"] < 600 for r in lab.status()["rounds"])
    times = log_times(lab)
    assert abs(times[-1] - times[0] - jump_s) < 600  # The coordinator did see the jump.
    shown = server.output + lab.roundel("status", "run").stdout
    assert not re.search(r"taken for dead|missed the deadline|[ (]-\d+(\.\d+)?(ms|s|m|h)", shown)
    assert not re.search(r"\b(59m|1h)", shown), shown

"""The first write, sync, rename or allocation fails, then the second, until a run meets no fault.

Each time the process must end in good order or carry on, and the same command must then finish
with the bytes of an unbroken run.
"""

import errno
import signal

import pytest
from harness import FULL_SIZE, ROUNDEL, Lab
from sabotage import COORDINATOR, STRUCK, Trials, counted, in_turn, sabotage

pytestmark = pytest.mark.timeout(20000 if FULL_SIZE else 300)

# The victim, the calls, what happens, and every how manyth is tried: usually, and at full size.
SWEEPS = [
    (COORDINATOR, "write", errno.EIO, 7, 1),
    (COORDINATOR, "write", errno.ENOSPC, 17, 1),
    (COORDINATOR, "sync", errno.EIO, 2, 1),
    (COORDINATOR, "rename", errno.EIO, 2, 1),
    (COORDINATOR, "disk", -signal.SIGKILL, 7, 1),
    (COORDINATOR, "allocation", errno.ENOMEM, 131, 1),
    (COORDINATOR, "sqlite", errno.ENOMEM, 997, 1),
    (COORDINATOR, "tls", errno.ENOMEM, 1999, 1),
    ("a", "write", errno.ENOSPC, 1, 1),
    ("a", "sync", errno.EIO, 2, 1),
    ("a", "rename", errno.EIO, 1, 1),
    ("a", "disk", -signal.SIGKILL, 3, 1),
    ("a", "allocation", errno.ENOMEM, 131, 1),
    ("a", "tls", errno.ENOMEM, 1999, 1),
]


def name_of(sweep):
    victim, what, deed = sweep[:3]
    role = victim if victim == COORDINATOR else "site"
    return f"{role}-{what}-{errno.errorcode.get(deed, 'SIGKILL')}"


def check_ending(process, what, deed):
    allowed = [0, deed if deed < 0 else 1]
    if what == "tls":
        # These libraries do not check every allocation; libtasn1 is one that crashes.
        allowed += [-signal.SIGSEGV, -signal.SIGABRT]
    if deed == errno.ENOMEM and "shows another key" in process.output:
        allowed.append(2)  # libcurl reports a pin that it had no memory to check as a wrong one.
    assert process.popen.returncode in allowed, f"exit status {process.popen.returncode}"
    assert "damaged" not in process.output


@pytest.mark.parametrize("sweep", SWEEPS, ids=name_of)
def test_each_call_fails_in_turn(tmp_path, sweep):
    victim, what, deed, stride, full_stride = sweep
    trials = Trials(tmp_path)
    with trials.open("unbroken") as trial:
        expected = trial.run(victim, sabotage(what))
        count = counted(trial.victim.output)

    def attempt(number):
        with trials.open(f"{what}-{number}") as trial:
            assert trial.run(victim, sabotage(what, number, deed)) == expected
            check_ending(trial.victim, what, deed)
            return STRUCK in trial.victim.output

    print(f"{name_of(sweep)}: {count} calls")
    in_turn(attempt, count, full_stride if FULL_SIZE else stride)


@pytest.mark.parametrize("deed", [errno.EIO, -signal.SIGKILL], ids=["EIO", "SIGKILL"])
def test_making_a_run_fails_at_each_call_in_turn(tmp_path, deed):
    def attempt(number):
        lab = Lab(tmp_path / str(number))
        lab.folder.mkdir()
        lab.env |= sabotage()
        lab.job(rounds=1)
        command = (ROUNDEL, "invite", "job.yaml", "a", "--dir", "run")
        first = lab.start(*command, env=sabotage("disk", number, deed))
        first.popen.wait()
        check_ending(first, "disk", deed)
        lab.invite("a")
        assert "no damage" in lab.roundel("repair", "run").stdout
        return counted(first.output) if number == 0 else STRUCK in first.output

    in_turn(attempt, attempt(0), 1 if FULL_SIZE else 3)

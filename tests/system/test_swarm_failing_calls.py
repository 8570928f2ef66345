"""As test_failing_calls.py, for the peer that proposes and for one that follows."""

import errno
import re
import signal
import time

import pytest
from harness import FULL_SIZE, Lab, finals
from outcomes import full_size
from sabotage import LINGER_S, STRUCK, counted, in_turn, sabotage, sha256
from test_failing_calls import check_ending

SETTINGS = {"elements": 40_000, "noise": 1, "state": 1, "evaluate": 1}  # Both peers reduce.


def see_through(lab, lives, victim):
    """As a service manager would."""
    deadline = time.monotonic() + 150
    alone_since = None
    while True:
        codes = {name: processes[-1].popen.poll() for name, processes in lives.items()}
        if set(codes.values()) == {0}:
            return
        assert time.monotonic() < deadline, "the run does not end"
        # A peer that missed the end needs the other once more.
        alone_since = (alone_since or time.monotonic()) if 0 in codes.values() else None
        missed = alone_since and time.monotonic() > alone_since + 2 * LINGER_S + 1
        for name, code in codes.items():
            assert not code or lives[name][-1] is victim, f"{name} failed, though left alone"
            if code or (code == 0 and missed):
                lives[name].append(lab.peer(name, **SETTINGS))
        time.sleep(0.04)


def outcome(lab, name, lives):
    status = lab.status(name)
    assert status["state"] == "finished"
    assert "no damage" in lab.roundel("repair", name).stdout
    said = "".join(life.output for life in lives)
    return (
        [(row["sha256"], row["evaluation"]) for row in status["rounds"]],
        [sha256(lab.folder / name / f"{kind}.safetensors") for kind in ("model", "best")],
        sorted(set(re.findall(r"^(?:state|train) .*", said, re.MULTILINE))),
        finals(said)[-1],
    )


def trial(folder, victim, env):
    """Returns the victim's first process, and all that must not differ."""
    folder.mkdir()
    lab = Lab(folder)
    lab.env |= sabotage()
    best = {"metric": "distance", "goal": "min"}
    keys = {"quorum": 2, "keep": 1, "linger": f"{LINGER_S}s", "strategy": "diloco", "best": best}
    lab.swarm("a", "b", rounds=2, **keys)
    for name in "ab":
        lab.invite(name)
    lives = {n: [lab.peer(n, env=env if n == victim else None, **SETTINGS)] for n in "ab"}
    try:
        see_through(lab, lives, lives[victim][0])
        return lives[victim][0], [outcome(lab, name, lives[name]) for name in "ab"]
    except AssertionError as error:
        story = "".join(f"--- {name}\n{life.output}" for name in "ab" for life in lives[name])
        raise AssertionError(f"{folder.name}: {error}\n{story}") from error
    finally:
        lab.close()


@pytest.mark.parametrize(
    ("victim", "what", "deed", "stride"),
    [
        ("a", "disk", -signal.SIGKILL, 5 if FULL_SIZE else 97),
        full_size("b", "disk", -signal.SIGKILL, 7),
        full_size("a", "disk", errno.EIO, 7),
        full_size("b", "write", errno.ENOSPC, 7),
        full_size("a", "allocation", errno.ENOMEM, 499),
    ],
)
def test_each_call_of_a_peer_fails_in_turn(tmp_path, victim, what, deed, stride):
    unbroken, expected = trial(tmp_path / "unbroken", victim, sabotage(what))

    def attempt(number):
        first, actual = trial(tmp_path / str(number), victim, sabotage(what, number, deed))
        assert actual == expected, f"call {number}:\n{first.output}"
        check_ending(first, what, deed)
        return STRUCK in first.output

    print(f"{counted(unbroken.output)} calls")
    in_turn(attempt, counted(unbroken.output), stride)

"""What reaches an operator's files and screen: no key, and a site's text only as inert text."""

import base64
import json
import os
import pty
import re
import subprocess
import unicodedata

import pytest
from by_hand import deliver, open_round, result_of, update_of
from harness import PUPPET, ROUNDEL, until

VIEWS = [["logs"], ["status"], ["status", "--json"]]
VIEWS += [["metrics", *option] for option in ([], ["--json"], ["--csv"])]


def views_of(lab, dir="run"):
    return {" ".join(view): raw_output(lab, view[0], dir, *view[1:]) for view in VIEWS}


def raw_output(lab, *words):
    """Without the translation of line ends that would hide a carriage return."""
    done = subprocess.run([ROUNDEL, *words], cwd=lab.folder, capture_output=True, check=True)
    return (done.stdout + done.stderr).decode()


@pytest.fixture
def open_umask():
    previous = os.umask(0)
    yield
    os.umask(previous)


def spellings(key):
    return [key, key.hex().encode(), key.hex().upper().encode(), base64.b64encode(key)[:40]]


def keys_of(folder):
    """Each spelling of each private key below `folder`, and the one file that may hold it."""
    homes = {}
    for path in folder.rglob("key.pem"):
        text = path.read_bytes().splitlines()[1]
        homes |= dict.fromkeys([text, *spellings(base64.b64decode(text)[-32:])], path)
    for path in folder.rglob("*.invite"):
        secret = bytes.fromhex(json.loads(path.read_text())["secret"])
        homes |= dict.fromkeys(spellings(secret), path)
    return homes


def assert_keys_stay_home(lab, homes, shown):
    for path in filter(os.path.isfile, lab.folder.rglob("*")):
        content = path.read_bytes()
        assert {home for key, home in homes.items() if key in content} <= {path}, path
    for name, text in shown.items():
        assert not any(key in text.encode() for key in homes), name


def assert_private(folder):
    assert folder.stat().st_mode & 0o777 == 0o700
    for path in filter(os.path.isfile, folder.rglob("*")):
        assert path.stat().st_mode & 0o777 == 0o600, path


def test_keys_are_private_and_in_no_log(lab, open_umask):
    server, site, b = open_round(lab, "b", rounds=2)
    lab.invite("c")
    good = (lab.folder / "c.invite").read_text()
    # Errors about an invite are where its text is most likely to be quoted.
    secret = json.loads(good)["secret"]
    for broken in (good.replace(secret + '"', secret), good.replace('"' + secret, secret)):
        (lab.folder / "c.invite").write_text(broken)
        assert secret[:12] not in lab.puppet("c").finish(status=2)
    (lab.folder / "c.invite").write_text(good)
    lab.roundel("revoke", "run", "c")
    lab.puppet("c").finish(status=2)
    for words in (["check", "c.invite"], ["check", "run/key.pem"], ["site", "run/key.pem"]):
        data = ["--data", "c.invite"] if words[0] == "site" else []
        lab.start(ROUNDEL, *words, *data).finish(status=2)
    deliver(b, update_of(3))
    (lab.folder / "go").touch()
    lab.await_round(1)
    server.kill()  # Leaves the databases' logs too.

    homes = keys_of(lab.folder) | dict.fromkeys(spellings(b.key))
    assert len(set(homes.values())) == 5
    assert_keys_stay_home(lab, homes, views_of(lab))
    assert_private(lab.dir)


def test_run_keeps_its_sites_keys_private(lab, open_umask):
    lab.job(rounds=1, sites=2)
    run = lab.start(ROUNDEL, "run", "job.yaml", "--dir", "run", "--", PUPPET, "gate=go")
    until(lambda: run.output.count("train 1") == 2, "both sites")
    homes = keys_of(lab.folder)
    assert [path.stat().st_mode & 0o777 for path in set(homes.values())] == [0o600] * 3
    (lab.folder / "go").touch()
    run.finish()
    assert_keys_stay_home(lab, homes, views_of(lab))
    assert_private(lab.dir)


def hostile(mark):
    """Sets the title, clears the screen, starts lines of its own and turns text around."""
    return f"{mark}\x1b]0;title\x07\x9b2J\nFORGED\rFORGED\u2028FORGED\x85FORGED\x08\x7f\u202e"


def assert_inert(name, text):
    for line in text.split("\n"):
        assert not line.lstrip().startswith("FORGED"), (name, line)
        kinds = {unicodedata.category(character) for character in line}
        assert not kinds & {"Cc", "Cf", "Zl", "Zp"}, (name, line)


def test_a_sites_text_forges_no_line_and_reaches_no_terminal(lab):
    names = ("dtype", "evaluation", "farewell", "metric", "skip", "tensor")
    server, site, *callers = open_round(lab, *names, quorum=1)
    dtype, evaluation, farewell, metric, skip, tensor = callers
    deliver(dtype, update_of(1, dtype=hostile("Md")))
    empty = {"dtype": "F32", "shape": [0], "data_offsets": [16, 16]}
    deliver(tensor, update_of(1, **{hostile("Mt"): empty}))
    deliver(metric, update_of(1), metrics={hostile("Mm"): 1, "=FORGED()": 2})
    deliver(evaluation, update_of(1), metrics={})
    evaluation.hears(evaluates=True)
    metric.hears(evaluates=True)
    skip.hears(result=result_of(None, kind="skip", reason=hostile("Ms")))
    farewell.hears(farewell="gone", reason=hostile("Mf"), trace=hostile("Mb"))
    (lab.folder / "go").touch()
    until(lambda: all(c.hears(evaluates=True)["evaluate"] for c in (metric, evaluation)), "a call")
    of_round = {"round": 1, "examples": 1}
    metric.hears(evaluates=True, evaluation=of_round | {"metrics": {hostile("Mv"): 1}})
    evaluation.hears(evaluates=True, evaluation=of_round | {"failure": hostile("Me")})
    server.finish()
    site.finish()

    shown = views_of(lab)
    shown |= {"serve": server.log.read_bytes().decode(), "site": site.log.read_bytes().decode()}
    for name, text in shown.items():
        assert_inert(name, text)
    for name, marks in {
        "serve": "Md Mt Mf Ms Mm Mv Me",
        "logs": "Md Mt Mf Mb Ms Me",
        "status": "Md Mf Ms Mm",
        "status --json": "Md Mt Mf Ms Mm Mv",
        "metrics": "Mm Mv",
        "metrics --csv": "Mm Mv",
    }.items():
        for mark in marks.split():
            assert f"{mark}\\" in shown[name], (name, mark, shown[name])
    for line in shown["logs"].splitlines():
        if "FORGED" in line:
            assert line.split()[3] in names, line
    assert "\n=" not in shown["metrics --csv"]


def test_a_terminal_gets_no_escape_code_but_the_commands_own(lab):
    lab.job(rounds=2, sites=3, quorum=1)
    script = f'printf "%s\\n" "$0"; printf "%s\\n" "$0" >&2; exec {PUPPET} "text=$0" "$@"'
    cues = ("sleep=300", "only=site-1", "skip=1", "only=site-2", "fail=1")
    command = [ROUNDEL, "run", "job.yaml", "--", "sh", "-c", script, hostile("Mr"), *cues]
    ours, theirs = pty.openpty()
    env = lab.env | {"TERM": "xterm"}
    screen = b""
    with subprocess.Popen(command, cwd=lab.folder, stdout=theirs, stderr=theirs, env=env):
        os.close(theirs)
        try:
            while piece := os.read(ours, 4096):
                screen += piece
        except OSError:
            pass  # A terminal's way to end.
    os.close(ours)

    text = screen.decode().replace("\r\n", "\n")
    assert "Mr\\x1b" in text and "round 2/2" in text
    assert_inert("terminal", re.sub(r"\r(\[[#.]{24}\][ -~]*)?\x1b\[K", "\n", text))

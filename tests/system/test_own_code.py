"""A job's own strategy and selector, in a child process, with sites in C."""

import json
import re
import signal
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest
from harness import FULL_SIZE, PUPPET, ROOT, ROUNDEL, until
from safetensors.numpy import load_file

GUIDE = "".join(
    re.findall(r"```python\n(.*?)```", (ROOT / "docs/own-algorithms.md").read_text(), re.S)
)
# Each gate is a file that names the call which is to wait, or to do what the file's text says.
STATEFUL = """
import os, pathlib, time
import numpy as np

def pass_gate(role, number):
    gate = pathlib.Path(f"{role}-{number}")
    if gate.exists():
        pathlib.Path("pid").write_text(str(os.getpid()))
        exec(gate.read_text())

class Strategy(Momentum):
    def aggregate(self, model, updates, state):
        state["calls"] = state.get("calls", 0) + 1
        super().aggregate(model, updates, state)
        pass_gate("strategy", state["calls"])

class Selector:
    def select(self, candidates, count, state, seed):
        state["calls"] = state.get("calls", 0) + 1
        state["salt"] = state.get("salt", 0) + seed
        pass_gate("selector", state["calls"])
        return np.random.default_rng(int(state["salt"])).choice(candidates, count, replace=False)
"""
STRATEGY = {"python": "algo.py:Strategy", "settings": {"beta": 0.5}}
SELECTOR = {"python": "algo.py:Selector"}
HANG = "time.sleep(600)"


def slow(*values):
    mark = pytest.mark.skipif(not FULL_SIZE, reason="set ROUNDEL_FULL_SIZE=1")
    return pytest.param(*values, marks=mark)


@pytest.fixture(autouse=True)
def algo(lab):
    lab.env |= {"ROUNDEL_PYTHON": sys.executable, "OPENBLAS_NUM_THREADS": "1"}

    def write(more=""):
        (lab.folder / "algo.py").write_text(GUIDE + STATEFUL + textwrap.dedent(more))

    write()
    return write


def start_run(lab, *settings):
    return lab.start(ROUNDEL, "run", "job.yaml", "--dir", "run", "--", PUPPET, *settings)


def await_child(lab):
    file = lab.folder / "pid"
    pid = until(lambda: file.exists() and file.read_text(), "the gate")
    file.unlink()
    return pid


def has_ended(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] == "Z"
    except OSError:
        return True


def history(lab, dir="run"):
    return [(entry["included"], entry["sha256"]) for entry in lab.status(dir)["rounds"]]


def test_the_guides_classes_take_turns_and_equal_fedavgm(lab):
    job = {"rounds": 4, "sites": 4, "per_round": 2, "selector": {"python": "algo.py:TakeTurns"}}
    lab.job(**job, strategy={"python": "algo.py:Momentum", "settings": {"beta": 0.5}})
    assert "of algo.py:Momentum" in lab.roundel("check", "job.yaml").stdout
    lab.run("noise=1", "tensors=2", "frozen=1", "elements=200000")
    assert [sites for sites, _ in history(lab)] == [["site-1", "site-2"], ["site-3", "site-4"]] * 2
    lab.job(**job, strategy={"name": "fedavgm", "momentum": 0.5})
    lab.run("noise=1", "tensors=2", "frozen=1", "elements=200000", dir="built-in")
    ours, theirs = (load_file(lab.folder / d / "model.safetensors") for d in ("run", "built-in"))
    assert ours.keys() == theirs.keys()
    for name in ours:
        np.testing.assert_allclose(ours[name], theirs[name], rtol=1e-5)
    assert not (lab.folder / "__pycache__").exists()


def test_no_failure_changes_the_bytes(lab):
    """Each ends one process of the same run, in the middle of a call that has changed `state`."""
    lab.job(rounds=6, sites=4, per_round=2, keep=1, strategy=STRATEGY, selector=SELECTOR)
    lab.run("noise=1", dir="clean")
    gates = {
        "strategy-2": HANG,
        "selector-3": HANG,
        "strategy-3": "1 / 0",
        "selector-4": "os.kill(os.getpid(), 9)",
        "strategy-5": HANG,
    }
    if not FULL_SIZE:  # `run` gives its sites three seconds after a failure.
        del gates["selector-4"]
    for gate, text in gates.items():
        (lab.folder / gate).write_text(text)
    for gate in gates:
        role, number = gate.split("-")
        task = f"the {role} algo.py:{role.title()} in round {number}"
        run = start_run(lab, "noise=1")
        child = await_child(lab)
        if gate == "strategy-3":
            output = run.finish(1)
            assert f"{task} raised ZeroDivisionError" in output
            for text in (output, lab.roundel("logs", "run").stdout):
                assert re.search(r'Traceback.*algo.py", line \d+, in pass_gate', text, re.S)
                assert "<stdin>" not in text
        elif gate == "selector-4":
            assert f"{task} gave no answer: its Python process was ended by signal 9" in run.finish(
                1
            )
        elif gate == "strategy-5":
            why = f"round {number}: waiting for the job's strategy in Python"
            until(lambda why=why: why in lab.roundel("status", "run").stdout, why)
            lab.roundel("stop", "run")
            run.finish()
            assert lab.status()["state"] == "stopped"
        else:
            run.kill()
        until(lambda child=child: has_ended(child), "the child's end")
        assert lab.status()["round"] == int(number) - 1
        (lab.folder / gate).unlink()
    (lab.dir / "run.db").write_bytes(b"lost")
    lab.roundel("repair", "run")
    lab.run("noise=1")
    assert history(lab)[-2:] == history(lab, "clean")[-2:]
    assert len({tuple(sites) for sites, _ in history(lab, "clean")}) > 1
    assert len(list((lab.dir / "blobs").iterdir())) == 4  # Layout, weights and the two states.


def test_a_hang_is_named_and_given_up(lab):
    lab.job(rounds=1, selector=SELECTOR)
    lab.run()
    (lab.folder / "selector-2").write_text(HANG)
    lab.job(rounds=2, selector=SELECTOR, give_up="6s" if FULL_SIZE else "1s")
    output = lab.serve().finish(1)
    assert "the selector algo.py:Selector in round 2 gave no answer in " in output
    assert re.search(r'algo.py", line \d+ in pass_gate', output)
    assert has_ended(await_child(lab))
    if FULL_SIZE:
        assert "waiting for the selector algo.py:Selector in round 2 (process " in output


def test_sites_keep_their_updates_while_the_file_is_mended(lab):
    (lab.folder / "strategy-1").write_text("raise ValueError('a secret')")
    lab.job(rounds=1, strategy=STRATEGY)
    invite = lab.invite("a").read_text()
    assert "algo.py" not in invite and "beta" not in invite
    serve, site = lab.serve(), lab.puppet("a")
    assert "a secret" in serve.finish(1)
    assert lab.status()["state"] == "failed"
    (lab.folder / "strategy-1").write_text(HANG)
    await_child(lab)
    serve = lab.serve()
    await_child(lab)
    serve.signal(signal.SIGINT)
    serve.finish(-signal.SIGINT)
    (lab.folder / "strategy-1").unlink()
    lab.serve().finish()
    assert "a secret" not in site.finish()
    assert lab.status()["round"] == 1


def test_a_selector_leaves_places_empty_and_draws_substitutes(lab, algo):
    algo("""
        class First:
            def select(self, candidates, count, state, seed):
                print("offered", count, [(site.name, site.uses) for site in candidates])
                return candidates[:1]
    """)
    lab.job(rounds=2, sites=3, selector={"python": "algo.py:First"})
    lab.run("only=site-1", "nan=2")
    assert [sites for sites, _ in history(lab)] == [["site-1"], ["site-1", "site-2"]]
    assert re.findall("offered (.*)", lab.roundel("logs", "run").stdout) == [
        "3 [('site-1', 0), ('site-2', 0), ('site-3', 0)]",
        "3 [('site-1', 1), ('site-2', 0), ('site-3', 0)]",
        "2 [('site-2', 0), ('site-3', 0)]",
    ]


def test_a_selector_that_chooses_nobody_is_named_and_asked_again(lab, algo):
    algo("""
        class Shy:
            answer = []

            def select(self, candidates, count, state, seed):
                answer, self.answer = self.answer, candidates
                return answer
    """)
    lab.job(rounds=1, selector={"python": "algo.py:Shy"})
    assert "selector chose nobody for round 1" in lab.run().stderr
    assert [sites for sites, _ in history(lab)] == [["site-1"]]


@pytest.mark.parametrize(
    ("role", "body", "words"),
    [
        ("strategy", "a['t0'][0] = np.nan", "a model that cannot be used: tensor t0 holds NaN"),
        slow("strategy", "a['t0'] = np.zeros(5)", "tensor t0 is F32[5], not F32[4]"),
        ("strategy", "return b[0].weights", "must change model in place"),
        slow("strategy", "c['names'] = ['a']", 'state["names"] a list that is no array'),
        slow("strategy", "os.write(3, b'x' * 16)", "garbled its line"),
        ("strategy", "os.fork() and os._exit(7); time.sleep(600)", "exited with status 7"),
        ("selector", "return ['nobody']", "chose 'nobody'"),
        slow("selector", "return a", "chose 2 sites; choose at most count, which is 1"),
    ],
)
def test_a_wrong_answer_commits_nothing(lab, algo, role, body, words):
    algo(f"""
        class Wrong:
            def aggregate(self, a, b, c, d=0):
                {body}
            select = aggregate
    """)
    lab.job(rounds=1, sites=2, per_round=1, **{role: {"python": "algo.py:Wrong"}})
    serve = lab.serve()
    serve.await_output("listening on")
    lab.puppet("a")
    lab.puppet("b")
    assert words in serve.finish(1)
    assert lab.status()["round"] == 0


@pytest.mark.parametrize(
    ("strategy", "more", "words"),
    [
        ("algo.py:Strategy", "", 'write strategy: {python: "algo.py:Strategy"}'),
        ({"python": "algo"}, "", "a file and a class in it"),
        ({"python": "algo.py:Strategy", "beta": 1}, "", "use python or settings"),
        slow({"python": "lost.py:Strategy"}, "", "lost.py: No such file"),
        ({"python": "algo.py:Mine"}, "", "use Momentum or Strategy"),
        slow(SELECTOR, "", "has no method aggregate"),
        (STRATEGY | {"settings": {"bet": 1}}, "", "unexpected keyword argument 'bet'"),
        slow(STRATEGY, "def (", "raised SyntaxError"),
    ],
)
def test_code_that_cannot_be_loaded_makes_no_run(lab, algo, strategy, more, words):
    algo(more)
    lab.job(rounds=1, strategy=strategy)
    assert words in lab.run(status=2).stderr
    assert not lab.dir.exists()


def test_only_the_commands_that_need_the_code_start_python(lab):
    lab.job(rounds=1, strategy=STRATEGY)
    lab.env["ROUNDEL_PYTHON"] = "no-such-python"
    assert json.loads(lab.invite("a").read_text())
    lab.roundel("status", "run")
    for words in (["check", "job.yaml"], ["serve", "job.yaml", "--dir", "run"]):
        assert "cannot start no-such-python" in lab.roundel(*words, status=2).stderr

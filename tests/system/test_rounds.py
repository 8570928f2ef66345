"""What makes a round: arithmetic, quorum, deadlines, selection, leaving and evaluation."""

import hashlib
import re

import numpy as np
import pytest
from harness import BUILD, ROOT, finals, until
from safetensors.numpy import load_file, save_file


def model(lab, name="model"):
    return load_file(lab.dir / f"{name}.safetensors")


def included(status):
    return [entry["included"] for entry in status["rounds"]]


def test_updates_and_metrics_are_weighted_by_examples(lab):
    lab.job(rounds=2, sites=2)
    output = lab.run("only=site-1", "add=1", "examples=1", "only=site-2", "add=5", "examples=3")
    status = lab.status()
    assert (status["state"], status["round"], status["waiting_for"]) == ("finished", 2, [])
    assert [entry["metrics"] for entry in status["rounds"]] == [{"first": 4.0}, {"first": 8.0}]
    assert model(lab)["t0"].tolist() == [8.0] * 4
    stored = hashlib.sha256((lab.dir / "model.safetensors").read_bytes()).hexdigest()
    assert status["rounds"][-1]["sha256"] == stored
    assert [value for value, _ in finals(output.stdout)] == [8.0, 8.0]
    assert len(re.findall(r"^round \d/2", output.stdout, re.MULTILINE)) == 2
    assert "run/model.safetensors" in output.stdout


def test_the_c_example_fits_its_line(lab):
    done = lab.roundel("run", ROOT / "examples/c-site/job.yaml", "--", BUILD / "example-site")
    assert done.stdout.count("y = 3.000 x + 1.000") == 3


def test_the_first_site_by_name_gives_the_first_model(lab):
    lab.job(rounds=1, sites=2)
    late = lab.puppet("b", start=100, add=0)
    server = lab.serve()
    late.await_output("joined")
    early = lab.puppet("B", start=7, add=0)
    server.finish()
    assert finals(late.finish()) == finals(early.finish())
    assert model(lab)["t0"].tolist() == [7.0] * 4


def test_a_model_file_gives_the_first_model(lab):
    save_file({"t0": np.array([1, 2, 3, 4], np.float32)}, lab.folder / "start.safetensors")
    lab.job(rounds=1, sites=2, model="start.safetensors")
    lab.run("start=50", "add=1")
    assert model(lab)["t0"].tolist() == [2, 3, 4, 5]


@pytest.mark.parametrize("strategy", ["fedavg", "median"])
def test_a_model_that_is_reduced_in_pieces_has_each_value_in_its_place(lab, strategy):
    start = np.arange(3 * 700_001, dtype=np.float32).reshape(3, -1)
    save_file({f"t{i}": row for i, row in enumerate(start)}, lab.folder / "start.safetensors")
    lab.job(rounds=2, sites=3, model="start.safetensors", strategy=strategy)
    lab.run(f"elements={start.size}", "tensors=3")  # The sites add 2, 3 and 4.
    assert np.array_equal([row for _, row in sorted(model(lab).items())], start + 6)


def test_one_nan_excludes_the_whole_update_for_one_round(lab):
    lab.job(rounds=2, sites=4)
    values = ["only=site-1", "set=1", "only=site-2", "set=2", "only=site-3", "set=6"]
    lab.run("elements=1000003", *values, "only=site-4", "set=11", "nan=1")
    first, second = lab.status()["rounds"]
    assert first["excluded"] == {"site-4": "tensor t0 holds NaN"}
    assert first["metrics"] == {"first": 3.0}
    assert (len(second["included"]), second["excluded"]) == (4, {})
    assert (model(lab)["t0"] == 5).all()


def test_a_round_below_quorum_keeps_its_number_and_its_updates(lab):
    lab.job(rounds=2, sites=2, quorum=2)
    output = lab.run("add=1", "only=site-2", "nan=1").stdout
    assert included(lab.status()) == [["site-1", "site-2"]] * 2
    assert output.count("site-1 | train 1 ") == 1
    assert output.count("site-2 | train 1 0 ") == 2
    assert model(lab)["t0"].tolist() == [2.0] * 4


def test_with_every_update_lost_the_round_number_stays(lab):
    lab.job(rounds=2, sites=2, give_up="2s")
    done = lab.run("nan=-1", status=1)
    assert "gave up after 2s" in done.stderr
    assert (lab.status()["state"], lab.status()["round"]) == ("failed", 0)
    assert model(lab)["t0"].tolist() == [0.0] * 4
    lab.run("add=1")
    assert model(lab)["t0"].tolist() == [2.0] * 4


def test_skips_and_empty_updates_lower_the_default_quorum(lab):
    lab.job(rounds=1, sites=3)
    lab.run("add=1", "only=site-2", "skip=1", "text=no new scans", "only=site-3", "examples=0")
    assert lab.status()["rounds"][0]["excluded"] == {
        "site-2": "skipped: no new scans",
        "site-3": "skipped: no examples",
    }


def test_a_stuck_site_is_named_dropped_and_not_waited_for_again(lab):
    lab.job(rounds=4, sites=3, deadline="2s", linger="1s")
    done = lab.run("add=1", "only=site-2", "hang=2")
    rounds = lab.status()["rounds"]
    assert "missed the deadline" in rounds[1]["excluded"]["site-2"]
    assert "still at work on round 2" in rounds[3]["excluded"]["site-2"]
    assert "site-2: still running; ending it" in done.stderr
    assert model(lab)["t0"].tolist() == [4.0] * 4


def test_a_straggler_still_ends_with_the_final_model(lab):
    lab.job(rounds=3, sites=3, deadline="1500ms")
    sites = [lab.puppet("a"), lab.puppet("b"), lab.puppet("c", gate="go", gated=2)]
    lab.serve().finish()
    (lab.folder / "go").touch()
    assert len({finals(site.finish())[0] for site in sites}) == 1
    assert included(lab.status()) == [["a", "b", "c"], ["a", "b"], ["a", "b"]]


def test_a_wait_says_for_whom_and_why(lab):
    lab.job(rounds=1, sites=2)
    server = lab.serve()
    a = lab.puppet("a")
    lab.invite("b")
    until(lambda: lab.status()["waiting_for"] == ["b"], "a to join")
    assert lab.status()["state"] == "waiting"
    lab.puppet("b", gate="go")
    server.await_output("round 1: waiting for b (alive, training for")
    a.await_output("round 1: waiting for b (alive, training for")
    assert (lab.status()["state"], lab.status()["waiting_for"]) == ("running", ["b"])
    (lab.folder / "go").touch()
    server.finish()


def test_five_sites_two_a_round_all_end_with_the_final_weights(lab):
    lab.job(rounds=8, sites=5, per_round=2, seed=3)
    ends = finals(lab.run("noise=1").stdout)
    chosen = included(lab.status())
    assert len(ends) == 5
    assert len(set(ends)) == 1
    assert {len(names) for names in chosen} == {2}
    assert len({name for names in chosen for name in names}) > 2

    lab.run("noise=1", dir="again")
    assert included(lab.status("again")) == chosen
    lab.job(rounds=8, sites=5, per_round=2, seed=4)
    lab.run("noise=1", dir="other")
    assert included(lab.status("other")) != chosen


def test_a_site_that_leaves_gets_the_final_model(lab):
    lab.job(rounds=3, sites=2)
    ends = finals(lab.run("add=1", "only=site-2", "leave=2").stdout)
    assert [value for value, _ in ends] == [3.0, 3.0]
    assert included(lab.status()) == [["site-1", "site-2"], ["site-1"], ["site-1"]]


@pytest.mark.parametrize(("keys", "leavers"), [({}, ()), ({"quorum": 2}, ("only=site-2",))])
def test_the_run_finishes_when_too_few_remain(lab, keys, leavers):
    lab.job(rounds=9, sites=2, **keys)
    ends = finals(lab.run("add=1", "evaluate=1", *leavers, "leave=3").stdout)
    status = lab.status()
    assert (status["state"], status["round"]) == ("finished", 2)
    assert status["rounds"][-1]["evaluation"] == {"distance": 2.0}
    assert [value for value, _ in ends] == [2.0, 2.0]


def test_a_failure_reaches_the_log_and_the_round(lab):
    lab.job(rounds=2, sites=3)
    lab.run("only=site-3", "fail=2", "text=out of\x1b[31m disk\nround 9 committed")
    reason = lab.status()["rounds"][1]["excluded"]["site-3"]
    assert reason == r"failed with Trouble: out of\x1b[31m disk\nround 9 committed"
    log = lab.roundel("logs", "run", "--site", "site-3").stdout
    assert reason in log
    assert "second line" in log


def test_a_late_joiner_enters_a_live_run(lab):
    lab.job(rounds=2, sites=1)
    server = lab.serve()
    lab.puppet("a", gate="go", gated=2).await_output("train 2")
    lab.puppet("b").await_output("train 2 1 ")
    (lab.folder / "go").touch()
    server.finish()
    assert included(lab.status()) == [["a"], ["a", "b"]]


def test_another_model_is_refused_before_it_trains(lab):
    lab.job(rounds=1, sites=2)
    server = lab.serve()
    lab.puppet("a")
    output = lab.puppet("b", elements=5).finish(status=2)
    assert all(part in output for part in ("t0", "[4]", "[5]"))
    assert "train" not in output
    lab.puppet("b")
    server.finish()
    assert included(lab.status()) == [["a", "b"]]


def test_each_evaluation_belongs_to_the_model_that_it_saw(lab):
    lab.job(rounds=5, sites=2, evaluate_every=2)
    lab.run("add=1", "evaluate=1", "only=site-2", "examples=3", "target=-4", "bad_evaluation=4")
    rounds = lab.status()["rounds"]
    assert [entry["evaluation"].get("distance") for entry in rounds] == [None, 5, None, 4, 8]
    assert all(len(entry["included"]) == 2 for entry in rounds)


def test_best_is_kept_and_patience_ends_the_run(lab):
    best = {"metric": "distance", "goal": "min", "patience": 3}
    lab.job(rounds=20, sites=2, keep=1, best=best)
    done = lab.run("add=1", "evaluate=1", "target=4")
    status = lab.status()
    assert (status["state"], status["round"], status["best"]["round"]) == ("finished", 7, 4)
    assert model(lab, "best")["t0"].tolist() == [4.0] * 4
    assert [value for value, _ in finals(done.stdout)] == [7.0, 7.0]
    assert "distance has not improved in 3 evaluations" in done.stdout


def test_private_state_counts_only_included_updates(lab):
    lab.job(rounds=4, sites=3)
    output = lab.run("state=1", "only=site-3", "nan=2").stdout
    assert re.findall(r"site-1 \| state \d (\d)", output) == ["0", "1", "2", "3"]
    assert re.findall(r"site-3 \| state \d (\d)", output) == ["0", "1", "1", "2"]

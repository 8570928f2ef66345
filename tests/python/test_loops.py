"""rounds, step, state, evaluate and the ways to leave."""

import sys
import threading
from functools import partial

import ml_dtypes
import numpy as np
import pytest
import roundel
import torch
from federation import in_thread, refused
from harness import until


def zeros():
    return {"w": np.zeros(2)}


def add_one(join):
    model = zeros()
    with join(model) as site:
        for rnd in site.rounds():
            model["w"] += 1
            rnd.submit(examples=1)
    return model["w"][0]


def test_what_a_round_says(fed):
    config = {"lr": 0.05, "layers": [1, "два"], "deep": {"on": True, "none": None}}

    def site(join):
        seen = []
        with join(zeros()) as site:
            for rnd in site.rounds():
                assert rnd.config == config and rnd.client == site.name
                assert (rnd.index, rnd.indices, rnd.state, rnd.extra) == (None, None, {}, {})
                rnd.config["lr"] = "each round has a copy of its own"
                seen.append((site.name, rnd.number, rnd.seed))
                rnd.submit(examples=np.int32(2), metrics={"loss": np.float32(rnd.number)})
        return seen

    seen = fed.play({"a": site, "b": site}, rounds=2, quorum=2, config=config)
    every = seen["a"] + seen["b"]
    assert [entry[:2] for entry in every] == [("a", 1), ("a", 2), ("b", 1), ("b", 2)]
    assert len({seed for _, _, seed in every}) == 4
    assert [r["metrics"] for r in fed.rounds()] == [{"loss": 1}, {"loss": 2}]


def test_skipping(fed):
    def idle(join):
        model = zeros()
        with join(model) as site:
            for rnd in site.rounds():
                model["w"] += 100
                if rnd.number == 1:
                    rnd.skip("scanner down\0\udc80")
                else:
                    rnd.submit(examples=0)
        return model["w"][0]

    assert fed.play({"a": add_one, "b": idle}, rounds=2) == {"a": 2, "b": 2}
    assert [r["included"] for r in fed.rounds()] == [["a"], ["a"]]
    assert "scanner down" in fed.rounds()[0]["excluded"]["b"]


@pytest.mark.parametrize("how", ["break", "break unanswered", "exit", "no loop"])
def test_leaving_early_ends_with_the_final_model(fed, how):
    def early(join):
        model = zeros()
        try:
            with join(model) as site:
                for rnd in site.rounds() if how != "no loop" else ():
                    model["w"] += 3
                    if how != "break unanswered":
                        rnd.submit(examples=1)
                    if how == "exit":
                        sys.exit(0)
                    break
        except SystemExit:
            assert how == "exit"
        return model["w"][0]

    final = 4 if how in ("break", "exit") else 3
    assert fed.play({"a": add_one, "b": early}, rounds=3) == {"a": final, "b": final}


def test_a_loop_can_be_taken_up_again_and_needs_no_with(fed):
    fed.open("a", rounds=3)
    model = zeros()
    site = fed.join("a", model)
    assert next(site.rounds()).number == 1
    for rnd in site.rounds():
        model["w"] += rnd.number
        rnd.submit(examples=1)
    assert model["w"][0] == 6
    fed.coordinator.finish()
    with refused("has left the run"):
        site.rounds()


def test_changes_after_the_last_round_are_the_users(fed):
    fed.open("a")
    model = zeros()
    with fed.join("a", model) as site:
        for rnd in site.rounds():
            rnd.submit(examples=1)
        model["w"] += 7
    assert model["w"][0] == 7


@pytest.mark.parametrize("share", [None, False, True])
def test_an_exception_is_reported_and_propagates(fed, share):
    def failing(join):
        secret = "Jane" + " Doe"
        with pytest.raises(KeyError, match=secret), join(zeros(), share_errors=share) as site:
            for _ in site.rounds():
                raise KeyError(secret)

    assert fed.play({"a": add_one, "b": failing}, quorum=1)["a"] == 1
    excluded, logs = fed.rounds()[0]["excluded"]["b"], fed.logs()
    assert "KeyError" in excluded and "KeyError" in logs
    assert ("Jane Doe" in excluded) == ("in failing" in logs) == bool(share)
    stored = b"".join(path.read_bytes() for path in fed.dir.rglob("*") if path.is_file())
    assert (b"Jane Doe" in stored) == bool(share)


def test_a_failed_evaluation_excludes_only_itself(fed, caplog):
    def site(name, join):
        def evaluate(rnd):
            if name == "a":
                return 1, {"score": rnd.number}
            return {
                1: lambda: 1 / 0,
                2: lambda: 0.93,
                3: lambda: (3, {"score": "high"}),
                4: lambda: rnd.submit(examples=1),
                5: lambda: site.step(examples=1),
                6: lambda: (3, {"x" * 500: 1}),
                7: lambda: (3, {"score": 3}),
            }[rnd.number]()

        with join(zeros(), evaluate=evaluate) as site:
            for rnd in site.rounds():
                rnd.submit(examples=1)

    fed.play({name: partial(site, name) for name in "ab"}, rounds=7, quorum=2)
    assert [r["evaluation"]["score"] for r in fed.rounds()] == [1, 2, 3, 4, 5, 6, 4]
    assert all(r["included"] == ["a", "b"] for r in fed.rounds())
    failures = [record.exc_info[1] for record in caplog.records if record.exc_info]
    assert [type(error) for error in failures] == [ZeroDivisionError] + [roundel.UsageError] * 5
    assert "return (examples, metrics)" in str(failures[1])
    assert "Traceback" in caplog.text and "ZeroDivisionError" in fed.logs()


def test_state_keeps_its_kind_and_counts_only_when_included(fed):
    def site(join):
        model, counts = zeros(), []
        with join(model) as site:
            for rnd in site.rounds():
                if rnd.number == 1:
                    rnd.state["tensor"] = torch.arange(6.0).reshape(2, 3).T.bfloat16()
                    rnd.state["array"] = np.array([[1.5, 2]], ml_dtypes.bfloat16)
                    rnd.state["empty"] = np.zeros((0, 3), ">i2")
                elif rnd.number == 2:
                    assert rnd.state["tensor"].dtype == torch.bfloat16
                    assert rnd.state.pop("tensor").tolist() == [[0, 3], [1, 4], [2, 5]]
                    assert rnd.state["array"].dtype == ml_dtypes.bfloat16
                    assert rnd.state.pop("array").tolist() == [[1.5, 2]]
                    assert rnd.state.pop("empty").shape == (0, 3)
                if rnd.number != 5:  # A round that never looks leaves it as it was.
                    counts.append(int(rnd.state.get("count", 0)))
                    rnd.state["count"] = counts[-1] + 1
                if rnd.number == 3:
                    assert list(rnd.state) == ["count"]
                    model["w"][0] = np.inf
                if rnd.number == 4:
                    rnd.skip("not today")
                    continue
                rnd.submit(examples=1, extra={"variate": np.ones(3)})
                with refused('rnd.state["late"]', "before rnd.submit"):
                    rnd.state["late"] = 1
                with refused('rnd.state["late"]'):
                    rnd.state.update(late=1)
        return counts

    assert fed.play({"a": add_one, "b": site}, rounds=6, quorum=1)["b"] == [0, 1, 2, 2, 2]


def test_steps_start_from_the_global_model_and_leftovers_count(fed):
    def site(start, steps, change, batch, join):
        model, seen = {"w": np.full(2, start)}, []
        with join(model) as site:
            for _ in range(steps):
                seen.append(model["w"][0])
                model["w"] += change
                site.step(examples=batch)
        return seen, model["w"][0]

    sites = {"a": partial(site, 10.0, 5, 1, 1), "b": partial(site, -1.0, 4, 5, np.int64(3))}
    results = fed.play(sites, rounds=100, sync={"every": 3})
    first = (3 * 13 + 9 * 25) / 12
    final = (2 * (first + 2) + 3 * (first + 5)) / 5
    assert results["a"] == ([10, 11, 12, first, first + 1], final)
    assert results["b"] == ([10, 15, 20, first], final)
    assert [r["included"] for r in fed.rounds()] == [["a", "b"]] * 2


def test_steps_after_the_end_leave_the_final_model_safe(fed, caplog):
    fed.open("a", rounds=2, sync={"every": 2})
    model = zeros()
    with fed.join("a", model) as site:
        for _ in range(11):
            model["w"] += 1
            site.step(examples=1)
        fed.coordinator.finish()
    assert model["w"][0] == 4
    assert caplog.text.count("the run is over, so further steps") == 1
    with refused("has left the run"):
        site.step(examples=1)


def test_a_wait_frees_python_and_keeps_other_threads_out(fed):
    fed.open("ab")
    entered = threading.Event()
    site = fed.join("a", zeros())

    def wait():
        with site:
            rounds = site.rounds()
            entered.set()
            for rnd in rounds:
                rnd.submit(examples=1)

    waiter = in_thread(wait)
    entered.wait()
    until(lambda: site._guard.busy, "the wait to begin")
    with refused("one thread at a time"):
        site.rounds()
    assert add_one(partial(fed.join, "b")) == 0.5
    waiter.result(60)

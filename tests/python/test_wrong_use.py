"""Every mistake gets one line that says what to do, and loses nothing."""

import pickle

import numpy as np
import pytest
import roundel
import torch
from federation import refused


def zeros():
    return {"fc.weight": np.zeros((2, 3), np.float32), "fc.bias": np.zeros(2, np.float32)}


@pytest.mark.parametrize(
    ("model", "options", "parts"),
    [
        (zeros(), {}, ["no invite", "roundel run", "ROUNDEL_INVITE"]),
        (zeros(), {"invite": "absent.invite"}, ["absent.invite"]),
        (zeros(), {"invite": __file__}, ["test_wrong_use.py", "invite"]),
        (zeros(), {"invite": 7}, ["invite is of type int", "path"]),
        (zeros(), {"invite": "{\nkey}"}, ["line break", "path"]),
        (zeros(), {"dir": ""}, ["dir is empty"]),
        (zeros(), {"optimizer": [None]}, ["optimizer is of type list"]),
        (zeros(), {"evaluate": 0.9}, ["evaluate is of type float", "function"]),
        (zeros(), {"evaluate": lambda: None}, ["one argument", "def test(rnd)"]),
        (zeros(), {"listen": 7444}, ["listen is of type int", "host:7444"]),
        (zeros(), {"advertise": ("a", 1)}, ["advertise is of type tuple"]),
        (zeros(), {"share_errors": "no"}, ["True or False"]),
        (zeros(), {"local": ["fc.bias", "bn"]}, ['"bn"', "matches no tensor", "fc.weight"]),
        (zeros(), {"local": [3]}, ["local=", "int"]),
        (zeros(), {"local": "*"}, ["nothing to send"]),
        ({}, {}, ["nothing to send"]),
        ([np.zeros(2)], {}, ["of type list", "dict"]),
        ({1: np.zeros(2)}, {}, ["key 1", "string"]),
        ({"a\0": np.zeros(2)}, {}, ["key 'a\\x00'"]),
        ({"b": 0.0}, {}, ['"b" is of type float', "NumPy array"]),
        ({"b": np.zeros(2, complex)}, {}, ['"b"', "complex128", "convert"]),
        ({"b": np.array(["text"])}, {}, ['"b"', "unsupported dtype"]),
        ({"b": np.array([None])}, {}, ['"b"', "object"]),
        ({"b": torch.zeros([1] * 33)}, {}, ['"b"', "33 dimensions"]),
    ],
)
def test_wrong_arguments_of_join(fed, model, options, parts):
    with refused(*parts):
        roundel.join(model, **options)
    assert list(fed.folder.iterdir()) == []


def test_wrong_answers_leave_the_round_open(fed):
    fed.open("a")
    model = zeros()
    with fed.join("a", model) as site:
        for rnd in site.rounds():
            for examples in [-1, 2.5, np.float32(0.5), torch.tensor(-3), float("nan"), True, 2**70]:
                with refused("examples is", "whole number"):
                    rnd.submit(examples=examples)
                with refused("examples is", "whole number"):
                    site.step(examples=examples)
            for examples in ["10", None, [1], np.ones(2, int)]:
                with refused("examples is", "len(dataset)"):
                    rnd.submit(examples=examples)
            for value in ["0.5", None, [1.0], 1j, np.ones(2), torch.ones(1, 2), np.str_("1")]:
                with refused('metric "loss"', "one real number"):
                    rnd.submit(examples=1, metrics={"loss": value})
            with refused('metric "loss"', "too large"):
                rnd.submit(examples=1, metrics={"loss": 10**400})
            with refused("metrics is of type float", "dict"):
                rnd.submit(examples=1, metrics=0.5)
            with refused("metrics has the key 3"):
                rnd.submit(examples=1, metrics={3: 1.0})
            with refused("1000"):
                rnd.submit(examples=1, metrics={f"m{i}": 1 for i in range(1001)})
            with refused('extra["x"] is of type str'):
                rnd.submit(examples=1, extra={"x": "text"})
            rnd.state["x"] = [1, 2]
            with refused('rnd.state["x"] is of type list'):
                rnd.submit(examples=1)
            rnd.state = {}
            with refused("reason", "string"):
                rnd.skip(None)
            with refused("sync: {every: 100}"):
                site.step(examples=1)
            for thing in (site, rnd):
                with refused("cannot be pickled"):
                    pickle.dumps(thing)

            metrics = {"a": np.float16(0.5), "b": torch.tensor(2), "c": np.array(3.0), "d": np.nan}
            rnd.submit(examples=np.float64(3), metrics=metrics)
            with refused("round 1 has been answered already", "once"):
                rnd.submit(examples=1)
            with refused("answered already"):
                rnd.skip("again")
    assert fed.rounds()[0]["metrics"] == {"a": 0.5, "b": 2, "c": 3, "d": "NaN"}


def test_a_dict_must_keep_its_form(fed):
    fed.open("a")
    model = {"w": np.zeros(2, np.float32), "v": np.zeros(2, np.float32), "b": np.array(1.0)}
    good = dict(model)
    with fed.join("a", model) as site:
        for rnd in site.rounds():
            for change, parts in [
                ({"w": good["w"] + np.ones(2)}, ['"w" was float32[2]', "now float64[2]"]),
                ({"w": np.zeros((2, 1), np.float32)}, ["now float32[2, 1]"]),
                ({"w": [0.0, 0.0]}, ['"w" is of type list']),
                ({"w": good["v"]}, ['"v" and "w"', "now one"]),
                ({"new": np.zeros(1)}, ['"new" was added']),
            ]:
                model.update(change)
                with refused(*parts):
                    rnd.submit(examples=1)
                model.clear()
                with refused('"b" has left the model'):
                    rnd.submit(examples=1)
                model.update(good)
            model["b"] = model["b"] + 1
            assert isinstance(model["b"], np.float64)
            rnd.submit(examples=1)
    assert model["b"] == 2 and model["b"].shape == ()


def test_a_round_without_an_answer(fed):
    fed.open("a")
    with refused("round 1", "rnd.submit", "rnd.skip"), fed.join("a", zeros()) as site:
        for rnd in site.rounds():
            kept = rnd
    with refused("has left the run"):
        kept.submit(examples=1)
    with refused("has left the run"), site:
        pass


@pytest.mark.parametrize("first", ["rounds", "step"])
def test_both_kinds_of_loop(fed, first):
    fed.open("a", sync={"every": 5})
    with fed.join("a", zeros()) as site:
        calls = [site.rounds, lambda: site.step(examples=1)]
        calls.pop(first == "step")()
        with refused("both site.rounds and site.step"):
            calls[0]()


def test_another_model_is_refused_when_it_joins(fed):
    fed.open("a", rounds=2)
    fed.invite("b")
    with fed.join("a", zeros()) as site:
        for rnd in site.rounds():
            other = zeros() | {"fc.weight": np.zeros((2, 4), np.float32)}
            with refused("fc.weight", "[2, 3]", "[2, 4]", kind=roundel.MismatchError):
                fed.join("b", other)
            rnd.submit(examples=1)


def test_a_cancelled_invite_is_refused(fed):
    fed.job(rounds=1)
    old = fed.invite("a").rename("old.invite")
    fed.open("a")
    with refused("invite", kind=roundel.RefusedError):
        roundel.join(zeros(), invite=old)


def test_giving_up_on_an_absent_coordinator(fed):
    fed.job(rounds=1, give_up="1s")
    fed.invite("a")
    with refused(f"127.0.0.1:{fed.port}", kind=roundel.RunError):
        fed.join("a", zeros())

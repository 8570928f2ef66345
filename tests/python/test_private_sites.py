"""A Python site that insists on local privacy."""

import numpy as np
import pytest
from federation import refused

PRIVACY = {"clip": 2, "noise": 0.001}


def test_a_site_insists_whatever_the_job_says(fed):
    def site(join):
        model = {"w": np.zeros(100_000), "seen": np.zeros(2, np.int64)}
        with join(model, privacy=PRIVACY) as site:
            for rnd in site.rounds():
                model["w"] += 7
                model["seen"] += 9
                with refused("extra tensors", "privacy"):
                    rnd.submit(examples=5, extra={"x": np.ones(2)})
                rnd.submit(examples=5, metrics={"loss": 1})
        return model

    model = fed.play({"a": site}, privacy={"local": {"clip": 50, "noise": 0}})["a"]
    assert model["w"].std() == pytest.approx(0.002, rel=0.015)
    assert model["w"].mean() == pytest.approx(2 / 100_000**0.5, rel=0.01)
    assert model["seen"].tolist() == [0, 0]
    assert fed.rounds()[0]["metrics"] == {}


def test_an_update_that_is_not_finite_stays_at_the_site(fed):
    def site(join):
        model = {"w": np.zeros(3)}
        poison = [0, np.nan]
        with join(model, privacy=PRIVACY) as site:
            for rnd in site.rounds():
                model["w"][0] = poison.pop()
                rnd.submit(examples=1)

    fed.play({"a": site})
    assert "skipped: tensor w holds NaN" in fed.logs()


def test_wrong_settings_and_a_job_that_needs_more_are_refused(fed):
    fed.job(rounds=1, strategy="scaffold")
    fed.invite("a")
    model = {"w": np.zeros(3)}
    for wrong in (True, {"clip": 1}, {"clip": "1", "noise": 1}, {"clip": 10**400, "noise": 1}):
        with refused("two numbers"):
            fed.join("a", model, privacy=wrong)
    for wrong in ({"clip": 1, "noise": 0}, {"clip": np.nan, "noise": 1}):
        with refused("privacy cannot have the clip"):
            fed.join("a", model, privacy=wrong)
    with refused("cannot have its privacy", "scaffold"):
        fed.join("a", model, privacy=PRIVACY)

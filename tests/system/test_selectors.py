"""Whom a round asks: by tag, and by Oort."""

import pytest
from harness import FULL_SIZE, finals, until
from test_trainer import animals, run, table_job, write_csv

# Without a penalty, Oort's choice does not depend on how long the sites take.
OORT = {"name": "oort", "penalty": 0, "pacer_rounds": 2}


def included(lab, dir="run"):
    return ["".join(entry["included"]) for entry in lab.status(dir)["rounds"]]


def test_only_sites_with_every_tag_are_asked(lab):
    lab.job(rounds=3, sites=4, selector={"name": "tag", "tags": ["gpu", "eu"]})
    tags = {"a": ["eu", "gpu"], "b": ["gpu"], "c": [], "d": ["gpu", "big", "eu"]}
    for name, own in tags.items():
        lab.invite(name, *[word for tag in own for word in ("--tag", tag)])
    server = lab.serve()
    sites = [lab.puppet(name, gate="gate", gated=2, evaluate=1) for name in tags]
    lab.await_round(1)
    server.kill()
    (lab.folder / "gate").touch()
    lab.serve().finish()
    assert len({finals(site.finish())[0] for site in sites}) == 1
    assert included(lab) == ["ad"] * 3
    assert [entry["excluded"] for entry in lab.status()["rounds"]] == [{}] * 3
    assert "train" not in sites[1].output + sites[2].output
    assert "b: its invite lacks a tag" in server.output
    assert "have none" in lab.run(dir="other", status=2).stderr


def test_a_run_without_a_tagged_site_says_so_and_takes_a_new_invite(lab):
    lab.job(rounds=1, selector={"name": "tag", "tags": "gpu"})
    lab.invite("a")
    server = lab.serve()
    lab.puppet("a")
    words = 'invited with the tags of "selector"'
    until(lambda: words in lab.roundel("status", "run").stdout, words)
    lab.invite("a", "--tag", "gpu")
    lab.puppet("a").finish()
    server.finish()
    assert included(lab) == ["a"]


def test_oort_prefers_utility_and_resumes_with_the_same_choices(lab):
    lab.job(rounds=12, sites=4, per_round=2, selector=OORT, seed=3)
    words = ["quiet=1", "only=site-3", "examples=1000"]
    assert "no finite metric" in lab.run(*words, dir="straight").stderr
    chosen = included(lab, "straight")
    assert all(f"site-{n}" in "".join(chosen[:4]) for n in range(1, 5))
    assert sum("site-3" in names for names in chosen[4:]) >= 6

    names = [f"site-{n}" for n in range(1, 5)]
    (lab.folder / "steps").write_bytes(b"." * 2)
    for name in names:
        lab.puppet(name, steps="steps", examples=1000 if name == "site-3" else 1)
    for last in (2, 7):
        (lab.folder / "steps").write_bytes(b"." * last)
        server = lab.serve()
        lab.await_round(last)
        server.kill()
    (lab.folder / "steps").write_bytes(b"." * 12)
    lab.serve().finish()
    assert included(lab) == chosen


def test_the_built_in_trainer_gives_oort_its_utility(lab):
    path = write_csv(lab, "animals.csv", animals(120))
    for dir, train, seen in [("all", {"epochs": 2}, 120), ("few", {"steps": 3, "batch": 10}, 30)]:
        table_job(lab, path, rounds=1, per_round=1, selector="oort", train=train)
        run(lab, dir)
        metrics = lab.status(dir)["rounds"][0]["metrics"]
        # A root mean square is above the mean, and here not by much.
        assert 1 < metrics["utility"] / (seen * metrics["loss"]) < 1.5


@pytest.mark.skipif(not FULL_SIZE, reason="set ROUNDEL_FULL_SIZE=1")
def test_oort_in_a_swarm_chooses_as_a_coordinator_does(lab):
    words = ["quiet=1", "only=site-3", "examples=1000"]
    for mode in ("coordinator", "swarm"):
        lab.job(rounds=6, sites=3, per_round=1, selector=OORT, mode=mode)
        lab.run(*words, dir=mode)
    assert included(lab, "swarm") == included(lab, "coordinator")

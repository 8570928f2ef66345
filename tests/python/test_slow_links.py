"""Large models on links that are slow or break."""

import filecmp
import os
import sys
import time
from contextlib import ExitStack, closing

import pytest
import torch
from federation import SCRIPTS, Federation, in_thread
from harness import FULL_SIZE, ROUNDEL, until
from middleboxes import Forwarder
from narrows import Bottleneck

# Each transfer and each hold on Python's lock outlasts the 12 s of silence that mean death.
MODEL, BYTES, SECONDS = ("resnet50", 102_400_000, 60) if FULL_SIZE else ("8000000", 8_000_000, 14)
TRAINING = 40 if FULL_SIZE else 0  # Within the minute that `deadline: auto` always allows.
# The sites and the coordinator share the core that is kept busy.
PINNED = ["taskset", "--cpu-list", min(os.sched_getaffinity(0))] if FULL_SIZE else []


def start(fed, name, change, training=0, sending=0):
    words = [*PINNED, sys.executable, SCRIPTS / "busy.py", MODEL, change, training, sending]
    return fed.start(*words, env={"ROUNDEL_INVITE": f"{name}.invite"})


def serve(fed):
    fed.coordinator = fed.start(*PINNED, ROUNDEL, "serve", "job.yaml", "--dir", "run")
    fed.await_listening()


@pytest.mark.timeout(900)
def test_a_slow_link_and_a_busy_core_are_not_death(fed):
    """Site a answers at once, so b looks as bad as it can. At full size all timers are default."""
    fed.job(rounds=1, sites=2, linger=f"{SECONDS // 2}s")
    with closing(Bottleneck(fed.port, rate=BYTES / SECONDS)) as link:
        fed.invite("a")
        fed.invite("b", "--address", link.address)
        serve(fed)
        sites = [start(fed, "a", 1), start(fed, "b", 3, TRAINING, SECONDS)]
        for site in sites:
            output = site.finish(timeout=800)
            assert output.count("trains round") == 1 and "final 2.0 2.0" in output, output
    fed.coordinator.finish()
    (record,) = fed.rounds()
    assert (record["included"], record["excluded"]) == (["a", "b"], {})
    assert record["seconds"] > 1.9 * SECONDS + TRAINING, "a download, the training and an upload"
    assert "taken for dead" not in fed.logs()
    assert BYTES < link.up.bytes < 1.1 * BYTES, "nothing is sent twice"
    assert 2 * BYTES < link.down.bytes < 2.2 * BYTES


@pytest.mark.timeout(900)
def test_with_every_update_lost_on_the_way_the_round_number_stays(fed):
    fed.job(rounds=1, sites=2)
    with (
        closing(Bottleneck(fed.port, limit=1.5 * BYTES)) as first,  # It gives the first model.
        closing(Bottleneck(fed.port, limit=0.5 * BYTES)) as second,
    ):
        fed.invite("a", "--address", first.address)
        fed.invite("b", "--address", second.address)
        serve(fed)
        sites = [start(fed, name, 100) for name in "ab"]
        until(lambda: first.up.broken and second.up.broken, "both links to break", 300)
        while fed.coordinator.output.count("taken for dead") < 2:
            assert fed.coordinator.running and fed.status()["round"] == 0
            time.sleep(1)
        for site in sites:
            assert "trains round 1" in site.output
            site.kill()
    assert (fed.status()["round"], fed.rounds()) == (0, [])

    for name in "ab":
        fed.invite(name)
    for site in [start(fed, "a", 1), start(fed, "b", 3)]:
        output = site.finish(timeout=300)
        assert "trains round 1" in output and "final 2.0 2.0" in output, output
    assert [(r["number"], r["included"]) for r in fed.rounds()] == [(1, ["a", "b"])]


@pytest.mark.timeout(900)
def test_idle_connections_are_dropped_while_a_site_holds_pythons_lock(fed):
    fed.job(rounds=1, sites=2)
    with (
        Forwarder(fed.port, idle_s=10) as resetting,
        Forwarder(fed.port, idle_s=10, silently=True) as silent,
    ):
        fed.invite("a", "--address", f"https://127.0.0.1:{resetting.port}")
        fed.invite("b", "--address", f"https://127.0.0.1:{silent.port}")
        serve(fed)
        seconds = 90 if FULL_SIZE else 14
        for site in [start(fed, "a", 1, seconds), start(fed, "b", 3, seconds)]:
            output = site.finish(timeout=800)
            assert output.count("trains round") == 1 and "final 2.0 2.0" in output, output
    assert resetting.dropped and silent.dropped
    assert [(r["included"], r["excluded"]) for r in fed.rounds()] == [(["a", "b"], {})]
    assert "taken for dead" not in fed.logs()


def test_a_round_moves_only_what_is_not_frozen(fed):
    """The base crosses a link once: to found the run, or to a site that has another."""
    base_bytes = 4 * 1000 * 1000

    def site(name, base):
        model = torch.nn.ParameterDict({"adapter": torch.zeros(1000), "base": torch.empty(10**6)})
        model["base"].requires_grad_(False).fill_(base)
        with fed.join(name, model) as site:
            for rnd in site.rounds():
                model["adapter"].data += 1
                rnd.submit(examples=1)
        assert (model["adapter"] == 5).all() and (model["base"] == 1).all()

    fed.job(rounds=5, sites=3)
    with ExitStack() as stack:
        links = {name: stack.enter_context(closing(Bottleneck(fed.port))) for name in "abc"}
        for name, link in links.items():
            fed.invite(name, "--address", link.address)
        serve(fed)
        for future in [in_thread(site, *pair) for pair in [("a", 1), ("b", 1), ("c", 2)]]:
            future.result(120)
    moved = [way.bytes / base_bytes for link in links.values() for way in (link.up, link.down)]
    assert moved == pytest.approx([1, 0, 0, 0, 0, 1], abs=0.1)


def test_kill_9_halfway_through_an_upload(fed, tmp_path_factory):
    size = 200_000_000 if FULL_SIZE else 24_000_000
    script = f"""
        import numpy as np, roundel
        model = {{"w": np.zeros({size // 4}, np.float32)}}
        with roundel.join(model) as site:
            for rnd in site.rounds():
                np.random.default_rng(rnd.seed).random(out=model["w"], dtype=np.float32)
                rnd.submit(examples=ord(site.name))
    """
    with closing(Federation(tmp_path_factory.mktemp("unbroken"))) as unbroken:
        unbroken.open("ab", quorum=1)
        for site in [unbroken.python(name, unbroken.script(script)) for name in "ab"]:
            site.finish()

    # The starting model is site a's, so the only large thing that c sends is its update.
    fed.job(rounds=1, sites=3, quorum=1, linger="2s")
    with closing(Bottleneck(fed.port, limit=size // 2)) as link:
        fed.invite("c", "--address", link.address)
        fed.open("ab", sites=3, quorum=1)
        *others, victim = [fed.python(name, fed.script(script)) for name in "abc"]
        until(lambda: link.up.broken, "half of the upload", 120)
        victim.kill()
    for site in others:
        site.finish()
    assert list(fed.rounds()[0]["excluded"]) == ["c"]
    assert filecmp.cmp(*(lab.dir / "model.safetensors" for lab in (fed, unbroken)), shallow=False)

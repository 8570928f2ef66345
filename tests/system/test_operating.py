"""What an operator's monitoring sees."""

import math
import socket
import ssl
import urllib.error
import urllib.request

import pytest
from harness import PUPPET, free_port, until
from prometheus_client.parser import text_string_to_metric_families


def fetch(url, **request):
    anyone = ssl._create_unverified_context()
    opener = urllib.request.build_opener(
        urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=anyone)
    )
    with opener.open(urllib.request.Request(url, **request), timeout=30) as answer:
        return answer.read().decode()


def scrape(port):
    """Values by (name, label value), as Prometheus's own parser reads them."""
    families = text_string_to_metric_families(fetch(f"http://127.0.0.1:{port}/metrics"))
    return {
        (sample.name.removeprefix("roundel_"), *sample.labels.values()): sample.value
        for family in families
        for sample in family.samples
    }


def test_metrics_show_the_rounds_and_who_is_missing(lab):
    port = free_port()
    lab.job(rounds=3, sites=3, linger="0s")
    lab.invite("c")
    server = lab.serve("--prometheus", f"127.0.0.1:{port}")
    server.await_output(f"metrics at http://127.0.0.1:{port}/metrics")
    gate = lab.folder / "gate"
    lab.puppet("a", set=1, evaluate=1)
    lab.puppet("b", set=3, evaluate=1, gate=gate, gated=2)
    until(lambda: scrape(port).get(("site_up", "b")) and scrape(port).get(("site_up", "a")), "both")
    seen = scrape(port)
    assert (seen["site_up", "c"], seen["site_awaited", "c"], seen["rounds_committed",]) == (0, 1, 0)

    lab.puppet("c", set=5, nan=1, fail=2)

    def only_b_is_awaited():
        seen = scrape(port)
        awaited = [key[1] for key in seen if key[0] == "site_awaited"]
        return awaited == ["b"] and seen["rounds_committed",] == 1 and seen

    seen = until(only_b_is_awaited, "round 2")
    assert seen["run_info", "test"] == 1
    assert seen["rounds_planned",] == 3
    assert [seen["site_up", name] for name in "abc"] == [1, 1, 0]
    assert (seen["updates_total", "included"], seen["updates_total", "excluded"]) == (2, 1)
    assert seen["training", "first"] == 2
    assert seen["round_duration_seconds",] == lab.status()["rounds"][0]["seconds"]
    until(lambda: scrape(port)["commit_age_seconds",] > seen["commit_age_seconds",], "ageing")
    until(lambda: scrape(port).get(("evaluation", "distance")) == 2, "the evaluation")
    gate.touch()
    server.finish()


def test_a_metric_name_stays_one_label(lab):
    port = free_port()
    name = 'x"} 1\nroundel_forged{a="\\\x1b[2J'
    lab.job(rounds=2)
    lab.serve("--prometheus", f"127.0.0.1:{port}")
    lab.puppet("a", infinite=name, hang=2)
    lab.await_round(1)
    seen = until(lambda: (seen := scrape(port))["rounds_committed",] and seen, "the round")
    assert seen["training", name.replace("\x1b", "\\x1b")] == -math.inf
    assert not any(key[0] == "forged" for key in seen)


def test_each_port_serves_only_its_own(lab):
    port = free_port()
    lab.job(rounds=1)
    lab.serve("--prometheus", f"127.0.0.1:{port}").await_output("listening")
    assert fetch(f"https://127.0.0.1:{lab.port}/healthz").strip() == "ok"
    for url, request in [
        (f"https://127.0.0.1:{lab.port}/metrics", {}),
        (f"http://127.0.0.1:{port}/v1/challenge", {}),
        (f"http://127.0.0.1:{port}/metrics", {"method": "DELETE"}),
    ]:
        with pytest.raises(urllib.error.HTTPError) as refusal:
            fetch(url, **request)
        assert 400 <= refusal.value.code < 500
        assert b"roundel_" not in refusal.value.read()


def test_a_bad_metrics_address_makes_no_run(lab):
    lab.job(rounds=1)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        for given, said in [(address, f"{address}: the address is in use"), ("9100", "HOST:PORT")]:
            done = lab.roundel("serve", "job.yaml", "--dir", "run", "--prometheus", given, status=2)
            assert said in done.stderr
            assert "--prometheus" in done.stderr
    assert not lab.dir.exists()


def test_run_goes_past_the_users_proxy(lab):
    lab.job(rounds=1, give_up="20s")
    with socket.create_server(("127.0.0.1", 0)) as deaf:
        lab.env["https_proxy"] = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        lab.env["NO_PROXY"] = "inside.example"
        script = f'echo "$no_proxy"; exec "{PUPPET}"'
        done = lab.roundel("run", "job.yaml", "--dir", "run", "--", "sh", "-c", script)
    assert "127.0.0.1,inside.example" in done.stdout
    assert lab.status()["round"] == 1


def test_run_refuses_a_quorum_that_its_sites_cannot_make(lab):
    lab.job(rounds=1)
    lab.run()
    lab.job(rounds=2, quorum=2)
    assert '"quorum" is 2, but this run has 1 site' in lab.run(status=2).stderr
    assert (lab.status()["state"], lab.status()["round"]) == ("finished", 1)

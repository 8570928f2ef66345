"""scripts/bench still works: at a tiny size, without rivals, and with no judgement of speed."""

import contextlib
import json
import math
import subprocess
import sys

import pytest
from harness import ROOT
from namespaces import Network

BENCH = ROOT / "bench"


@pytest.fixture(autouse=True)
def bench_modules(monkeypatch):
    monkeypatch.syspath_prepend(BENCH)


def suite(*words):
    argv = [sys.executable, BENCH / "suite.py", *words]
    return subprocess.run(argv, capture_output=True, text=True)


def test_the_headline_is_measured_and_merged_with_earlier_results(tmp_path):
    with Network() as network:
        network.host(delay_ms=1)  # Skips where that is forbidden.
    earlier = json.loads((BENCH / "results.json").read_text())["link"] | {"machine": "an abacus"}
    (tmp_path / "results.json").write_text(json.dumps({"mqtt": earlier, "link": earlier}))
    done = suite("--dir", tmp_path, "--", "--tiny", "--no-rivals", "--turns=1", "--rounds=1")
    assert done.returncode in (0, 1) and "Traceback" not in done.stderr, done.stderr
    results = json.loads((tmp_path / "results.json").read_text())
    assert results.pop("mqtt") == earlier
    assert set(results) == {"round", "memory", "small", "large", "link"}
    for result in results.values():
        assert "cores of" in result["machine"] and "Roundel" in result["versions"]
        assert result["figures"] and all(math.isfinite(f["value"]) for f in result["figures"])
    table = (tmp_path / "results.md").read_text()
    assert "against bare TLS |" in table and "an abacus" in table
    assert "Bare TLS" in (tmp_path / "results.svg").read_text()


def test_every_benchmark_has_a_name_and_imports():
    code = "import suite; [__import__(name) for name in suite.SCRIPTS]; print(*suite.COMMANDS)"
    done = subprocess.run([sys.executable, "-c", code], cwd=BENCH, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    judged = {path.stem for path in BENCH.glob("*.py") if "Verdicts()" in path.read_text()}
    assert judged - {"headline"} <= set(done.stdout.split())


def test_the_manual_shows_the_kept_results():
    import report

    results = json.loads((BENCH / "results.json").read_text())
    page = (ROOT / "docs/benchmarks.md").read_text()
    assert report.blocks(results)["headline"] in page
    assert report.fill(page, results) == page


def test_the_large_model_is_resnet_50():
    from workload import MODELS

    shapes = MODELS["resnet50"]
    learned = [shape for name, shape in shapes.items() if name.endswith(("weight", "bias"))]
    assert (len(shapes), sum(map(math.prod, learned))) == (320, 25_557_032)


@pytest.mark.parametrize(
    "added, right", [(3 * 14 / 6, True), (3 * 2, False), (2 * 14 / 6, False), (3 * 13 / 5, False)]
)
def test_an_unweighted_mean_a_lost_round_or_a_lost_site_is_caught(added, right):
    import workload

    model = dict(workload.first_tensors("10kB"))
    workload.change(model.values(), added)
    with contextlib.nullcontext() if right else pytest.raises(AssertionError, match="wrong"):
        workload.check(model.get, "10kB", sites=3, rounds=3)

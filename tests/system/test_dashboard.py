"""What `roundel ui` answers, and to whom. test_dashboard_page.py drives the page."""

import csv
import io
import json
import math
import os
import random
import signal
import socket
from urllib.parse import parse_qs

import pytest
from dashboards import Dashboard, png, scribe, tracked
from harness import ROOT, until

SCRIPT = "<script>alert(1)</script>"


def test_a_second_ui_fails_at_once_and_the_port_is_free_after_a_kill(lab):
    address = f"127.0.0.1:{lab.port}"
    first = Dashboard(lab, listen=address)
    assert first.get("runs")["runs"] == []
    refusal = lab.roundel("ui", "--listen", address, status=2).stderr
    assert f"cannot listen on {address}: the address is in use" in refusal
    with socket.create_connection(("127.0.0.1", lab.port)):
        first.process.kill()
        second = Dashboard(lab, listen=address)
    second.ask("/")
    second.process.signal(signal.SIGINT)
    second.process.finish(-signal.SIGINT)


def test_wrong_calls_are_refused(lab):
    (lab.folder / "file").touch()
    assert "cannot look for runs in nowhere" in lab.roundel("ui", "nowhere", status=2).stderr
    assert "file is not a folder" in lab.roundel("ui", ".", "file", status=2).stderr
    assert "[::1]:" in lab.roundel("ui", "--listen", "::1:80", status=2).stderr


def test_a_foreign_host_name_is_refused(lab):
    ui = Dashboard(lab)
    assert ui.printed.query == ""
    for host in ["localhost", "LOCALHOST:9000", f"127.0.0.1:{ui.port}", "[::1]:80"]:
        ui.ask("/api/runs", headers={"Host": host})
    for host in ["example.org", "localhost.example.org", "127.0.0.1.example.org", "192.0.2.1", ""]:
        for path in ["/", "/api/runs"]:
            assert b"host name" in ui.ask(path, 403, headers={"Host": host}).body
    assert ui.ask("/api/runs", 405, method="POST").headers["Allow"] == "GET, HEAD"


def test_off_loopback_everything_needs_the_token(lab):
    ui = Dashboard(lab, listen="0.0.0.0:0")
    (token,) = parse_qs(ui.printed.query)["token"]
    assert len(token) == 48
    for path in ["/", "/main.js", "/api/runs"]:
        for wrong in [{}, {"token": ""}, {"token": token[:-1]}, {"token": token[::-1]}]:
            assert b"needs its token" in ui.ask(path, 403, **wrong).body
    ui.ask("/api/runs", token=token)
    welcome = ui.ask("/", 303, token=token).headers
    assert "HttpOnly" in welcome["Set-Cookie"] and token not in welcome["Location"]
    cookie = {"Cookie": welcome["Set-Cookie"].split(";")[0]}
    ui.ask("/api/runs", headers=cookie | {"Host": ui.printed.netloc})
    ui.ask("/api/runs", 403, headers=cookie | {"Host": "example.org"})
    assert Dashboard(lab, listen="0.0.0.0:0").printed.query != ui.printed.query


def test_the_page_is_embedded_and_may_load_nothing_from_elsewhere(lab):
    ui = Dashboard(lab)
    for path in (ROOT / "src/ui/page").iterdir():
        answer = ui.ask(f"/{path.name}")
        assert answer.body == path.read_bytes()
        policy = answer.headers["Content-Security-Policy"]
        assert "default-src 'none'; script-src 'self';" in policy and "unsafe" not in policy
    library = ui.ask("/chart.min.js")
    assert b"Chart.js v" in library.body[:200]
    ui.ask("/chart.min.js", 304, headers={"If-None-Match": library.headers["ETag"]})


def test_no_path_leaves_the_run_folder(lab):
    secret = lab.folder / "secret"
    secret.write_text("confidential")
    (lab.folder / "note").write_text("kept")
    lab.job(rounds=1, sites=1)
    lab.run(dir="runs/federation")
    scribe(
        lab.folder, tracked("runs/script", {"name": "note", "save": "note"}) + tracked("outside")
    )
    (lab.folder / "runs/link").symlink_to(lab.folder / "outside")
    ui = Dashboard(lab)
    assert [run["id"] for run in ui.get("runs")["runs"]] == ["federation", "script"]
    assert ui.ask("/api/artifact", run="script", name="note").body == b"kept"
    model = lab.folder / "runs/federation/model.safetensors"
    assert ui.ask("/api/model", run="federation", name=model.name).body == model.read_bytes()

    for path in ["/../secret", "/%2e%2e/secret", f"/{secret}", "/runs/federation/key.pem"]:
        ui.ask(path, 404)
    for run in ["../outside", "script/../../outside", lab.folder / "outside", "link", "", "."]:
        ui.ask("/api/run", 404, run=run)
    for name in ["key.pem", "../key.pem", "../../../secret", secret]:
        for what in ["artifact", "preview", "model"]:
            ui.ask(f"/api/{what}", 404, run="federation", name=name)
    ui.ask("/api/artifact", 400, run="script", name="note", site="../..")

    files = (lab.folder / "runs/script").rglob("*")
    (stored,) = [path for path in files if path.is_file() and path.read_bytes() == b"kept"]
    for path in [stored, model]:
        path.unlink()
        path.symlink_to(secret)
    ui.ask("/api/artifact", 404, run="script", name="note")
    ui.ask("/api/model", 404, run="federation", name=model.name)
    secret.write_text('{"name": "confidential", "rounds": 1}')
    job = lab.folder / "runs/federation/job.json"
    for plant in [lambda: job.symlink_to(secret), lambda: os.mkfifo(job)]:
        job.unlink()
        plant()
        assert (
            b"job.json is a link or a special" in ui.ask("/api/record", 500, run="federation").body
        )
        assert [run["state"] for run in ui.get("runs")["runs"]] == ["damaged", "finished"]
        assert b"confidential" not in ui.ask("/api/runs").body


def test_nothing_that_was_logged_is_sent_as_a_type_that_runs(lab):
    (lab.folder / "page").write_text(SCRIPT)
    (lab.folder / "picture").write_bytes(png(3))
    name = 'a"; b=é.html'
    saves = [{"name": name, "save": "page"}, {"name": "picture.svg", "save": "picture"}]
    scribe(lab.folder, tracked("runs/a", *saves, {"name": "text", "text": SCRIPT}))
    ui = Dashboard(lab)
    download = ui.ask("/api/artifact", run="a", name=name)
    assert download.headers.get_filename() == name
    assert download.headers.get_content_disposition() == "attachment"
    for answer, kind in [
        (download, "application/octet-stream"),
        (ui.ask("/api/preview", run="a", name=name), "text/plain"),
        (ui.ask("/api/preview", run="a", name="picture.svg"), "image/png"),
        (ui.ask("/api/item", run="a", name="text", kind="text"), "text/plain"),
        (ui.ask("/api/run", 404, run=SCRIPT), "text/plain"),
    ]:
        assert answer.headers.get_content_type() == kind
        assert answer.headers["X-Content-Type-Options"] == "nosniff"
        assert "sandbox" in answer.headers["Content-Security-Policy"]


def test_csv_holds_every_point_exactly_and_no_formula(lab):
    name = '=SUM(A1,"x")'
    values = [-1.5, 1e-300, 0.1 + 0.2, "NaN", "-Infinity"]
    points = [{"name": name, "step": i, "value": v, "time": 9.5} for i, v in enumerate(values)]
    scribe(
        lab.folder, tracked("runs/@a", *points) + tracked("runs/b", {"name": "w", "wave": 80000})
    )
    ui = Dashboard(lab)

    def rows(*lines):
        text = ui.ask("/api/csv", lines=json.dumps(lines)).body.decode()
        return list(csv.DictReader(io.StringIO(text)))

    both = rows({"run": "b", "name": "w"}, {"run": "@a", "name": name})
    assert [int(row["step"]) for row in both] == [*range(80000), *range(5)]
    assert float(both[79999]["value"]) == math.sin(0.79999) + 79999 % 7 / 100
    assert {(row["run"], row["name"], row["time"]) for row in both[-5:]} == {
        ("'@a", f"'{name}", "9.5")
    }
    assert [row["value"] for row in both[-5:]] == [str(value) for value in values]
    assert [row["step"] for row in rows({"run": "b", "name": "w", "from": 6.5, "to": 8})] == [
        "7",
        "8",
    ]
    for lines in ["", "[]", "[1]", '[{"run": "b"}]', '[{"run": "b", "name": "w", "site": "=1"}]']:
        ui.ask("/api/csv", 400, lines=lines)


def test_a_chart_has_each_buckets_extremes_mean_and_nan(lab):
    draw = random.Random(1)
    values = [draw.gauss(0, 1) for _ in range(5000)]
    values[1234], values[3210] = 1e6, "NaN"
    points = [{"name": "x", "step": step, "value": value} for step, value in enumerate(values)]
    scribe(lab.folder, tracked("runs/a", *points))
    ui = Dashboard(lab)
    chart = ui.get("chart", run="a", name="x", buckets=10, **{"from": -0.5, "to": 4999.5})
    assert len(chart["buckets"]) == 10
    for index, (count, odd, mean, low, high, *rest) in enumerate(chart["buckets"]):
        steps = range(500 * index, 500 * index + 500)
        finite = sorted(
            ([step, values[step]] for step in steps if step != 3210), key=lambda p: p[1]
        )
        assert (count, odd, low, high) == (500, 500 - len(finite), finite[0], finite[-1])
        assert mean == pytest.approx(sum(value for _, value in finite) / len(finite))
        assert rest == [[3210, "NaN"]] * odd
    for wrong in [
        {"buckets": 0},
        {"buckets": 10**9},
        {"to": "NaN"},
        {"from": 2, "to": 1},
        {"axis": "x"},
    ]:
        ui.ask("/api/chart", 400, run="a", name="x", **wrong)


def test_a_damaged_run_is_named_and_hides_no_other(lab):
    lab.job(rounds=1, sites=1)
    lab.run(dir="runs/cut")
    scribe(lab.folder, tracked("runs/good", {"name": "x", "value": 1}) + tracked("more/other"))
    ui = Dashboard(lab, "runs", "more", "runs")
    assert [run["state"] for run in ui.get("runs")["runs"]] == ["finished"] * 3
    record = lab.folder / "runs/cut/run.db"
    record.write_bytes(record.read_bytes()[: record.stat().st_size // 2])
    other, cut, good = ui.get("runs")["runs"]
    assert (other["id"], good["state"], good["last"]) == ("more/other", "finished", {"x": 1})
    assert cut["state"] == "damaged" and "runs/cut/run.db is damaged" in cut["reason"]
    assert b"roundel repair" in ui.ask("/api/status", 500, run="runs/cut").body


def test_the_log_is_searched_from_its_end(lab):
    lines = [{"line": f"Line {i}", "level": int(i % 100 == 0)} for i in range(700)]
    scribe(lab.folder, tracked("runs/a", *lines))
    ui = Dashboard(lab)
    last = ui.get("log", run="a", text="line ")
    rest = ui.get("log", run="a", text="line ", before=last["lines"][-1][0])
    assert (last["more"], rest["more"]) == (True, False)
    assert [row[4] for row in last["lines"] + rest["lines"]] == [
        line["line"] for line in lines[::-1]
    ]
    assert len(ui.get("log", run="a", level=1)["lines"]) == 7
    assert ui.get("log", run="a", text="%")["lines"] == []


def seconds_of(site, phase):
    return [(end - begin) / 1000 for name, begin, end in site["spans"] if name == phase]


@pytest.mark.parametrize("mode", ["coordinator", "swarm"])
def test_the_timeline_has_each_sites_own_times(lab, mode):
    lab.job(rounds=3, sites=2, mode=mode)
    lab.run("elements=500000", "sleep=50", "only=site-2", "sleep=300")
    ui = Dashboard(lab, "run")
    assert ui.get("status", run="run") == lab.status()
    picture = ui.get("sites", run="run")
    assert [number for number, _ in picture["commits"]] == [1, 2, 3]
    assert [site["name"] for site in picture["sites"]] == ["site-1", "site-2"]
    for site, sleep in zip(picture["sites"], [0.05, 0.3], strict=True):
        assert sum(seconds >= sleep - 0.002 for seconds in seconds_of(site, "training")) >= 3
        times = [time for _, *ends in site["spans"] for time in ends]
        assert [picture["from"], *times, picture["to"]] == sorted(
            [picture["from"], *times, picture["to"]]
        )
        if mode == "coordinator":
            assert seconds_of(site, "fetching") and seconds_of(site, "sending")
            assert site["state"] == "done"
    second = ui.get("sites", run="run", last=2, rounds=1, text="-2")
    assert (second["from"], second["to"]) == (picture["commits"][0][1], picture["commits"][1][1])
    assert second["earlier"] and [site["name"] for site in second["sites"]] == ["site-2"]


def test_sites_have_no_state_once_their_coordinator_is_killed(lab):
    lab.job(rounds=1, sites=1)
    lab.invite("absent")
    lab.puppet("a", hang=1)
    server = lab.serve()
    ui = Dashboard(lab, "run")

    def states():
        return {site["name"]: site["state"] for site in ui.get("sites", run="run")["sites"]}

    until(lambda: states() == {"a": "training", "absent": "invited"}, "a to train")
    assert ui.get("runs")["runs"][0]["state"] in ("waiting", "running")
    server.kill()
    assert states() == {"a": "cut-off", "absent": "invited"}
    assert ui.get("runs")["runs"][0]["state"] == "interrupted"

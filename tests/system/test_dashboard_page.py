"""The dashboard's page, in one Chromium for all of these tests."""

import csv
import io
import math
import re
import subprocess

import pytest
from dashboards import CHROMIUM, Dashboard, chromium, lines_of, png, scribe, tracked
from harness import PROGRAMS, Lab, until
from PIL import Image, ImageColor
from playwright.sync_api import expect

pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="needs Debian's chromium-headless-shell")
expect.set_options(timeout=60_000)

MARKUP = "<img src=x onerror=alert(1)><script>alert(2)</script>"
START = 1_700_000_000
SPIKE, HOLE, STEPS = 2345, 4321, 6000
WIDE, NARROW = {"width": 1200, "height": 800}, {"width": 360, "height": 700}
READ_CHART = """canvas => {
    const chart = window.Chart?.getChart(canvas);
    return chart && {
        lines: chart.data.datasets.map(line => line.data.map(({x, y}) => [x, y])),
        odd: chart.data.datasets.flatMap(line => line.odd?.map(({x}) => x) ?? []),
        x: [chart.scales.x.min, chart.scales.x.max],
        scale: chart.scales.y.type,
        colour: chart.data.datasets[0].borderColor,
    };
}"""


def loss(step):
    return {SPIKE: 50.0, HOLE: "NaN"}.get(step, 2 - step / STEPS + step % 2 / 10)


def scalars(name, values):
    return [
        {"name": name, "step": i, "value": v, "time": START + 2 * i} for i, v in enumerate(values)
    ]


def make_runs(lab):
    for width in (1, 2, 3):
        (lab.folder / f"{width}.png").write_bytes(png(width))
    (lab.folder / "markup").write_text(MARKUP)
    config = {"optimizer": {"name": "sgd", "lr": 0.1}, "batch": 32, "seed": 2**62}
    orders = tracked(
        "runs/alpha",
        *scalars("loss", map(loss, range(STEPS))),
        *scalars("accuracy", [0.2, 0.6, 0.7]),
        *[{"name": "sample", "step": 10 * width, "image": f"{width}.png"} for width in (1, 2, 3)],
        *[{"name": "accuracy", "site": site, "value": len(site)} for site in ("x", "yy")],
        {"name": "weights", "samples": [-4, 0, 8]},
        {"name": "weights", "samples": [1, 2, 2, 3, "NaN"]},
        *[{"line": f"line {i}", "level": int(i == 7)} for i in range(600)],
        config=config,
        project="vision",
        tags=["best"],
        time=START,
    )
    config = config | {"optimizer": {"name": "sgd", "lr": 0.001}, "seed": 2**62 + 1}
    orders += tracked(
        "runs/beta", *scalars("accuracy", [0.1, 0.9]), config=config, ending="failed", time=START
    )
    orders += tracked(
        "runs/<b>markup",
        *scalars(MARKUP, [1, 2]),
        {"name": MARKUP, "text": MARKUP},
        {"name": "table", "table": {"columns": [MARKUP], "rows": [[MARKUP]]}},
        {"name": "<i>.html", "save": "markup"},
        {"line": MARKUP},
        name=MARKUP,
        project=MARKUP,
        tags=[MARKUP],
        config={MARKUP: MARKUP, "constructor": 1, "__proto__": {"a": 1}},
    )
    scribe(lab.folder, orders + tracked("runs/cut") + tracked("runs/empty"))
    lab.job(rounds=3, sites=3, best={"metric": "distance", "goal": "min"})
    lab.run(
        "evaluate=1",
        "only=site-2",
        "nan=2",
        "only=site-3",
        "skip=1",
        f"text={MARKUP}",
        dir="runs/clinics",
    )
    for path in (lab.folder / "runs/cut").iterdir():
        if path.is_file() and path.name != "roundel-run":
            path.write_text("rubbish")


@pytest.fixture(scope="module")
def ui(tmp_path_factory):
    lab = Lab(tmp_path_factory.mktemp("dashboard"))
    try:
        make_runs(lab)
        yield Dashboard(lab)
    finally:
        lab.close()


@pytest.fixture(scope="module")
def tab():
    with chromium() as browser:
        tab = browser.new_page()
        tab.set_default_timeout(60_000)
        tab.faults = []
        tab.on("pageerror", lambda error: tab.faults.append(error.stack))
        tab.on("dialog", lambda dialog: (tab.faults.append("a script ran"), dialog.dismiss()))
        tab.on(
            "console", lambda said: "Failed to load" in said.text or tab.faults.append(said.text)
        )
        yield tab


@pytest.fixture
def page(tab):
    """Any error in the page, which includes breaking its content policy, fails the test."""
    tab.faults.clear()
    tab.set_viewport_size(WIDE)
    tab.emulate_media(color_scheme="light")
    yield tab
    assert tab.faults == []


def visit(page, ui, view):
    page.goto(f"{ui.url}#/{view}")


def panel(page, name):
    return page.locator(f'[data-chart="{name}"]')


def chart(page, name, condition=bool):
    """What Chart.js has been given, once that meets the condition."""
    canvas = panel(page, name).locator("canvas")
    return until(lambda: (now := canvas.evaluate(READ_CHART)) and condition(now) and now, name)


def download(page, control):
    with page.expect_download() as event:
        control.click()
    return event.value.suggested_filename, event.value.path().read_bytes()


def test_the_table_searches_filters_and_sorts(page, ui):
    visit(page, ui, "runs")
    names = page.locator("td.name a")
    expect(names).to_have_count(6)
    expect(page.locator('tr[data-run="cut"]')).to_contain_text(re.compile("damaged.*runs/cut/"))
    search = page.get_by_role("searchbox").first
    for query, found in [
        ("tag:best", ["alpha"]),
        ("optimizer.lr < 1e-2", ["beta"]),
        ("accuracy>=0.7 -vision", ["beta"]),
        ("SGD", ["alpha", "beta"]),
    ]:
        search.fill(query)
        expect(names).to_have_text(found)
    for order in (["alpha", "beta"], ["beta", "alpha"]):
        page.get_by_role("button", name="accuracy").click()
        expect(names).to_have_text(order)
    page.get_by_text("Columns").click()
    page.get_by_role("checkbox", name="batch").check()
    page.keyboard.press("Escape")
    page.get_by_label("State", exact=True).select_option("failed")
    page.reload()
    expect(names).to_have_text(["beta"])
    expect(search).to_have_value("SGD")
    expect(page.locator("tbody td").last).to_have_text("32")
    search.fill("nothing")
    page.get_by_text("Clear the filters").click()
    expect(names).to_have_count(6)


def test_runs_are_compared_by_keyboard_alone(page, ui):
    visit(page, ui, "runs?sort=name")
    expect(page.locator("td.name a")).to_have_count(6)
    page.keyboard.press("/")
    page.keyboard.type("sgd")
    for key in ["ArrowDown", "x", "j", "x", "c"]:
        page.keyboard.press(key)
    lines = chart(page, "accuracy")["lines"]
    assert lines == [[[0, 0.2], [1, 0.6], [2, 0.7]], [[0, 0.1], [1, 0.9]]]
    panel(page, "accuracy").locator(".legend").get_by_text("beta").hover()
    chart(page, "accuracy", lambda now: len(now["colour"]) == len("#rrggbbaa"))
    page.keyboard.press("3")
    expect(page.locator("th.key")).to_have_text(["optimizer.lr", "seed", "accuracy", "loss"])
    expect(page.get_by_role("row", name="seed").locator("td")).to_have_text(
        [str(2**62), str(2**62 + 1)]
    )
    page.get_by_text("Only differences").click()
    expect(page.get_by_role("row", name="batch")).to_be_visible()
    page.keyboard.press("1")
    page.get_by_role("button", name="alpha").press("Enter")
    chart(page, "accuracy", lambda now: now["lines"] == lines[1:])
    page.keyboard.press("?")
    expect(page.get_by_role("dialog")).to_contain_text("Compare")
    page.keyboard.press("Escape")
    page.keyboard.press("r")
    expect(page.get_by_text("2 selected")).to_be_visible()


def test_a_long_line_keeps_its_spike_and_nan_and_zooms_to_every_point(page, ui):
    visit(page, ui, "run?run=alpha")
    whole = chart(page, "loss")
    band = whole["lines"][1]
    assert len(band) < STEPS / 3 and [SPIKE, 50] in band and whole["odd"] == [HOLE]
    expect(panel(page, "loss")).to_contain_text("1 NaN")

    area = panel(page, "loss").get_by_role("img")
    box = area.bounding_box()
    page.mouse.move(box["x"] + 100, box["y"] + 100)
    expect(page.locator(".readout:visible")).to_contain_text(re.compile(r"step [\d,]+alpha1\.\d+"))
    page.mouse.down()
    page.mouse.move(box["x"] + 130, box["y"] + 100)
    page.mouse.up()
    zoomed = chart(page, "loss", lambda now: now["x"][1] - now["x"][0] < 500)
    low, high = zoomed["x"]
    inside = range(math.ceil(low), math.floor(high) + 1)
    assert len(inside) > 100
    assert [point for point in zoomed["lines"][0] if point[0] in inside] == [
        [i, loss(i)] for i in inside
    ]
    name, text = download(page, panel(page, "loss").get_by_text("CSV"))
    rows = csv.DictReader(text.decode().splitlines())
    assert name == "loss.csv" and [float(row["value"]) for row in rows] == [loss(i) for i in inside]

    area.press("l")
    page.reload()
    assert chart(page, "loss") == zoomed | {"scale": "logarithmic"}
    area.press("-")
    assert chart(page, "loss", lambda now: now["x"][0] < low)["x"][1] > high
    area.dblclick()
    chart(page, "loss", lambda now: now["x"] == [0, STEPS - 1])


def test_smoothing_wall_time_and_the_picture(page, ui):
    visit(page, ui, "run?run=alpha&filter=acc")
    page.get_by_label("Smoothing").fill("0.5")
    page.get_by_text("Wall time").click()
    smooth, raw = chart(page, "accuracy", lambda now: now["x"] == [0, 4])["lines"]
    assert raw == [[0, 0.2], [2, 0.6], [4, 0.7]]
    means = [0.2, (0.1 + 0.6) / 1.5, (0.05 + 0.3 + 0.7) / 1.75]
    assert [y for _, y in smooth] == pytest.approx(means)
    expect(panel(page, "loss")).to_have_count(0)
    expect(panel(page, "accuracy@sites").locator(".legend > span")).to_have_text(["x1", "yy2"])
    name, picture = download(page, panel(page, "accuracy").get_by_text("PNG"))
    picture = Image.open(io.BytesIO(picture), formats=["PNG"]).convert("RGB")
    counts = {colour: count for count, colour in picture.getcolors(2**24)}
    line = ImageColor.getrgb(chart(page, "accuracy")["colour"])
    assert name == "accuracy.png" and counts[line] > picture.width > 1500


def test_images_go_by_step_and_the_log_by_page(page, ui):
    visit(page, ui, "run?run=alpha&tab=media")
    image = page.locator('[data-media="sample"] img')
    expect(image).to_have_js_property("naturalWidth", 3)
    expect(page.locator('[data-media="weights"]')).to_contain_text("1 NaN")
    expect(page.get_by_label("Over all steps, from -4 to 8")).to_be_visible()
    page.get_by_label("Step of sample").press("ArrowLeft")
    expect(page).to_have_url(re.compile("step:sample=20"))
    page.reload()
    expect(image).to_have_js_property("naturalWidth", 2)

    page.get_by_role("link", name="Log").click()
    expect(page.get_by_text("line 599")).to_be_in_viewport()
    page.get_by_text("Earlier lines").click()
    expect(page.get_by_text("line 0", exact=True)).to_be_attached()
    page.get_by_text("Warnings").click()
    expect(page.locator(".line span")).to_have_text(["line 7"])


def test_a_federation_shows_its_rounds_exclusions_and_best_model(page, ui):
    visit(page, ui, "run?run=clinics")
    status = ui.get("status", run="clinics")
    expect(page.locator('[data-tile="Rounds"]')).to_contain_text("3 of 3")
    expect(page.locator('[data-tile="Traffic"]')).to_contain_text(f"{status['bytes']['up']} B up")
    expect(page.locator(".lane[data-site] .badge")).to_have_text(["done"] * 3)
    reasons = [status["rounds"][1]["excluded"]["site-2"], f"skipped: {MARKUP}"]
    expect(page.locator(".exclusions .prose")).to_have_text(reasons)
    name, model = download(page, page.locator('[data-tile="Best distance"] a'))
    assert (name, model) == (
        "best.safetensors",
        ui.ask("/api/model", run="clinics", name=name).body,
    )
    page.get_by_role("link", name="Charts").click()
    page.get_by_text("By site").click()
    means, *sites = chart(page, "first", lambda now: len(now["lines"]) == 4)["lines"]
    assert means == [[one["number"], one["metrics"]["first"]] for one in status["rounds"]]
    assert [[x for x, _ in line] for line in sites] == [[1, 2, 3], [1, 3], [2, 3]]
    page.get_by_role("link", name="Log").click()
    page.get_by_label("Site", exact=True).select_option("site-2")
    expect(page.locator(".line", has_text="holds NaN").first).to_be_attached()
    expect(page.locator(".line", has_text="site-1")).to_have_count(0)


def test_markup_stays_text_and_every_view_fits_a_narrow_screen(page, ui):
    page.set_viewport_size(NARROW)
    run = "run?run=%3Cb%3Emarkup"
    for view, holder in [
        ("runs", "td.name a"),
        (run, ".chart h2"),
        (f"{run}&tab=media", ".exhibit pre"),
        (f"{run}&tab=media", ".exhibit td"),
        (f"{run}&tab=log", ".line span"),
        (f"{run}&tab=files&file=%3Ci%3E.html", ".preview pre"),
        (f"{run}&tab=config", "td.value"),
        ("compare?run=%3Cb%3Emarkup&run=alpha&tab=config", "th.key"),
        ("run?run=clinics", ".exclusions .prose"),
        (f"run?run={MARKUP}", ".empty p"),
    ]:
        visit(page, ui, view)
        expect(page.locator(holder, has_text=MARKUP).first).to_be_visible()
        assert page.locator("main script, main img[src=x]").count() == 0, view
        assert page.evaluate("document.documentElement.scrollWidth") <= NARROW["width"], view


def test_the_theme_follows_the_system_until_it_is_chosen(page, ui):
    visit(page, ui, "run?run=beta")
    light = chart(page, "accuracy")["colour"]
    page.emulate_media(color_scheme="dark")
    chart(page, "accuracy", lambda now: now["colour"] != light)
    page.keyboard.press("t")
    page.reload()
    assert chart(page, "accuracy")["colour"] == light
    page.keyboard.press("t")
    expect(page.locator("html")).to_have_attribute("data-theme", "dark")


def test_empty_views_and_broken_links_say_what_to_do(page, ui):
    for view, text in [
        ("run?run=empty", "No metrics yet"),
        ("run?run=empty&tab=media", "No media yet"),
        ("run?run=empty&tab=files", "No files yet"),
        ("run?run=cut", "damaged"),
        ("compare?run=cut&run=beta&run=gone", "No longer here: gone"),
        ("run?run=beta&tab=x&axis=x&smooth=x&zoom:accuracy=3_1", "step 1"),
        ("run?run=clinics&round=x&span=0&until=0", "site-3"),
        ("runs?sort=constructor&column=x", "alpha"),
        ("nonsense", "no such view"),
    ]:
        visit(page, ui, view)
        expect(page.locator("main")).to_contain_text(text)


def test_a_run_is_followed_from_before_its_start_until_its_death(page, lab):
    ui = Dashboard(lab)
    visit(page, ui, "runs")
    expect(page.get_by_text("No runs yet")).to_be_visible()
    with subprocess.Popen(
        [PROGRAMS / "scribe"], cwd=lab.folder, stdin=subprocess.PIPE, text=True
    ) as script:

        def log(*orders):
            print(lines_of(orders), end="", file=script.stdin, flush=True)

        log({"open": "runs/new", "name": "new"}, {"name": "x", "step": 0, "value": 1})
        page.get_by_role("link", name="new").click()
        chart(page, "x")
        log({"name": "x", "step": 1, "value": 5})
        chart(page, "x", lambda now: now["lines"] == [[[0, 1], [1, 5]]])
        script.kill()
    expect(page.locator(".title .badge")).to_have_text("interrupted")
    chart(page, "x")  # It may be loading again for the new state.
    ui.process.kill()
    expect(page.get_by_role("alert")).to_contain_text("roundel ui does not answer")
    expect(panel(page, "x")).to_be_visible()


def test_a_live_round_names_whom_it_waits_for(page, lab):
    lab.job(rounds=2, sites=2)
    lab.puppet("quick")
    lab.puppet("slow", gate="gate", gated=2)
    lab.serve()
    lab.await_round(1)
    visit(page, Dashboard(lab, "run"), "run?run=run")
    expect(page.locator(".wait .chip")).to_have_text(["slow"])
    expect(page.locator(".wait")).to_contain_text("round 2: waiting for slow (alive, training")
    expect(page.locator(".lane[data-site] .badge")).to_have_text(["waiting", "training"])
    expect(page.locator('[data-site="slow"] rect').last).to_have_attribute("data-phase", "training")
    expect(page.locator(".lane.scale").first).to_contain_text("2")
    (lab.folder / "gate").touch()
    expect(page.locator(".title .badge")).to_have_text("finished")
    expect(page.locator(".wait")).to_have_count(0)


def test_a_simulation_shows_its_clock_and_privacy(page, lab):
    (lab.folder / "data.csv").write_text(
        "a,label\n" + "".join(f"{i % 7},{i % 2}\n" for i in range(60))
    )
    lab.job(
        rounds=3,
        sites=6,
        data={"path": "data.csv", "label": "label"},
        model={"layers": [{"dense": 2}]},
        privacy={"clip": 1.0, "noise": 3.0, "sampling": 1, "delta": 1e-5, "budget": 8},
        simulation={"speeds": "synthetic"},
    )
    lab.roundel("simulate", "job.yaml", "--dir", "run")
    status = lab.status()
    visit(page, Dashboard(lab, "run"), "run?run=run")
    expect(page.locator('[data-tile="Privacy spent"]')).to_contain_text(
        f"ε {status['epsilon']:.3g} of 8"
    )
    expect(page.locator(".simulated .lane[data-site]")).to_have_count(6)
    page.get_by_role("link", name="Charts").click()
    page.get_by_role("button", name="Simulated time").click()
    times = [one["simulated_time"] for one in status["rounds"]]
    chart(page, "loss", lambda now: [x for x, _ in now["lines"][0]] == times)

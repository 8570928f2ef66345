"""How soon the dashboard shows a chart of 10 million points, and a table of 1,000 runs.

Each try has a server that has just started, and a browser tab with an empty cache. The time runs
from the start of the navigation to the frame after the one that holds the chart or the rows.
"""

import argparse
import math
import os
import statistics
from pathlib import Path

from measure import Verdicts, memory_bytes, scratch_lab

# isort: split
from dashboards import Dashboard, chromium, scribe, tracked

TRIES = 5
STOPWATCH = """
window.shown = selector => new Promise(resolve => {
    const look = () => requestAnimationFrame(
        document.querySelector(selector) ? () => resolve(performance.now()) : look);
    look();
});
window.opened = window.shown("td.name a, [data-drawn]");
"""
COUNT_POINTS = "Chart.getChart(document.querySelector('canvas')).data.datasets[1].data.length"


def sweep(runs):
    """Each has 20 config keys, and 10 metrics of 20 steps."""
    for run in range(runs):
        values = [
            {"name": f"metric-{metric}", "step": step, "value": math.sin(run + metric + step)}
            for step in range(20)
            for metric in range(10)
        ]
        config = {f"key-{key}": run % (key + 1) for key in range(20)}
        yield from tracked(f"table/run-{run}", *values, config=config, project=f"p{run % 5}")


def processor_seconds(browser, ui):
    """Of the browser's processes and of the server, so far."""
    processes = browser.new_browser_cdp_session().send("SystemInfo.getProcessInfo")["processInfo"]
    fields = Path(f"/proc/{ui.process.pid}/stat").read_text().rpartition(")")[2].split()
    server = (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")
    return {process["id"]: process["cpuTime"] for process in processes}, server


def time_opening(lab, browser, dir, view, check):
    seconds, costs = [], []
    for _ in range(TRIES):
        page = browser.new_page(viewport={"width": 1400, "height": 900})
        page.add_init_script(STOPWATCH)
        ui = Dashboard(lab, dir)
        before, _ = processor_seconds(browser, ui)
        page.goto(f"{ui.url}#/{view}", wait_until="commit")
        seconds.append(page.evaluate("window.opened") / 1000)
        after, server = processor_seconds(browser, ui)
        costs.append((server, sum(time - before.get(pid, 0) for pid, time in after.items())))
        assert check(page, ui)
        peak = memory_bytes(ui.process.pid, "VmHWM")
        page.close()
        ui.process.kill()
    server, client = map(statistics.median, zip(*costs, strict=True))
    print(
        f"  processor time {server:.2f} s in the server and {client:.2f} s in the browser; "
        f"the server's peak is {peak / 2**20:.0f} MiB"
    )
    return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--points", type=int, default=10_000_000)
    parser.add_argument("--runs", type=int, default=1000)
    sizes = parser.parse_args()
    verdicts = Verdicts()

    def has_every_point(page, ui):
        buckets = ui.get("chart", run="long", name="loss")["buckets"]
        return sum(bucket[0] for bucket in buckets) == sizes.points and page.evaluate(COUNT_POINTS)

    def has_every_run(page, ui):
        return page.get_by_role("status").inner_text() == f"{sizes.runs:,} in table/"

    with scratch_lab() as lab:
        scribe(lab.folder, tracked("chart/long", {"name": "loss", "wave": sizes.points}))
        scribe(lab.folder, sweep(sizes.runs))
        with chromium() as browser:
            for what, *case in [
                (f"A chart of {sizes.points:,} points", "chart", "run?run=long", has_every_point),
                (
                    "That chart, zoomed to a tenth",
                    "chart",
                    f"run?run=long&zoom:loss=1000_{sizes.points // 10}",
                    has_every_point,
                ),
                (f"A table of {sizes.runs:,} runs", "table", "runs", has_every_run),
            ]:
                verdicts.at_most(what, time_opening(lab, browser, *case), 1, "s")
    verdicts.exit()


if __name__ == "__main__":
    main()

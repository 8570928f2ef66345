"""Runs benchmarks by name, and merges their figures into results.json, results.md and results.svg.

The exit status is 1 if a target was missed, and 2 if a benchmark failed.
"""

import argparse
import datetime
import json
import os
import platform
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import chart
import report
import rivals
from measure import ROUNDEL, is_busy

BENCH = Path(__file__).resolve().parent
KEPT = BENCH / "results.json"
DOCS = BENCH.parent / "docs"
CHART = DOCS / "images/benchmarks.svg"
SCRIPTS = (
    *("many_sites", "mqtt", "python_site", "swarm", "swarm_links", "median", "compression"),
    *("slow_site", "scaling", "tracker", "dashboard", "million", "simulator", "time_to_accuracy"),
    "niid",
)
COMMANDS = {name: [BENCH / "headline.py", name] for name in report.COMPARED}
COMMANDS |= {name: [BENCH / f"{name}.py"] for name in SCRIPTS}
GROUPS = {"headline": report.HEADLINE, "flare": report.FLARE, "superlink": report.SUPERLINK}
GROUPS |= {"all": COMMANDS}
RIVALS = dict.fromkeys(("round", "small", *report.SUPERLINK), "flower")
RIVALS |= dict.fromkeys(report.FLARE, "flare")
RIVALS |= {"swarm": "hivemind", "simulator": "pfl"}


def output(*argv):
    return subprocess.run(argv, cwd=BENCH, capture_output=True, text=True).stdout.strip()


def machine():
    processor = dict(re.findall(r"^(.*?)\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.M))
    name = re.sub(r"\((R|TM)\)", "", processor.get("model name", platform.machine()))
    if "cpu family" in processor:  # A virtual machine's name for it can be vague.
        name += f" (family {processor['cpu family']}, model {processor['model']})"
    gib = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    system = platform.freedesktop_os_release()["PRETTY_NAME"]
    kernel = platform.release().partition("-")[0]
    cores = len(os.sched_getaffinity(0))
    return f"{cores} cores of {name}, {gib:.0f} GiB, {system}, Linux {kernel}"


def own_versions():
    version = output(ROUNDEL, "--version").split()[-1]
    commit = output("git", "rev-parse", "--short", "HEAD")
    return {"Roundel": f"{version} at {commit}", "Python": platform.python_version()}


def run(name, arguments):
    """Returns None if the script ended without handing in its figures."""
    print(f"== {name}", flush=True)
    busy = all(is_busy() for _ in range(3))  # The kernel may be tidying up after the last one.
    began = time.monotonic()
    with tempfile.NamedTemporaryFile("r") as file:
        env = os.environ | {"ROUNDEL_BENCH_RESULT": file.name}
        with subprocess.Popen([sys.executable, *COMMANDS[name], *arguments], env=env) as script:
            try:
                script.wait()
            except KeyboardInterrupt:
                script.wait()  # It was interrupted too, and is ending its processes.
                raise
        text = file.read()
    if not text:
        return None
    handed_in = json.loads(text)
    return {
        "date": datetime.date.today().isoformat(),
        "machine": machine(),
        "busy": busy,
        "versions": own_versions() | handed_in["versions"],
        "arguments": arguments,
        "took_s": round(time.monotonic() - began),
        "figures": handed_in["figures"],
    }


def merge(path, news):
    results = (json.loads(path.read_text()) if path.exists() else {}) | news
    draft = path.with_suffix(".draft")
    draft.write_text(json.dumps(results, indent=1, ensure_ascii=False) + "\n")
    draft.replace(path)
    return results


def publish(news, folder, keep):
    folder.mkdir(parents=True, exist_ok=True)
    results = merge(folder / "results.json", news)
    sections = [f"## {name}\n\n{text}\n" for name, text in report.blocks(results).items()]
    (folder / "results.md").write_text("\n".join(sections))
    chart.draw(results, folder / "results.svg")
    if keep:
        kept = merge(KEPT, news)
        for page in DOCS.glob("*.md"):
            page.write_text(report.fill(page.read_text(), kept))
        chart.draw(kept, CHART)


def parse(words):
    parser = argparse.ArgumentParser(
        "scripts/bench",
        usage="%(prog)s [OPTION...] [NAME...] [-- ARGUMENT...]",
        description=__doc__,
        epilog="Arguments after -- go to each benchmark; `NAME -- --help` lists the headline's.",
    )
    names = f"{', '.join(COMMANDS)}; or a group: {', '.join(GROUPS)}. The default is headline"
    parser.add_argument("names", nargs="*", metavar="NAME", default=["headline"], help=names)
    parser.add_argument("--dir", type=Path, default=rivals.ENVIRONMENTS, help="for the results")
    parser.add_argument("--keep", action="store_true", help="also update the manual's figures")
    parser.add_argument("--prepare", action="store_true", help="install, but measure nothing")
    split = words.index("--") if "--" in words else len(words)
    options = parser.parse_intermixed_args(words[:split])
    options.arguments = words[split + 1 :]
    options.names = [name for word in options.names for name in GROUPS.get(word, [word])]
    for name in options.names:
        if name not in COMMANDS:
            parser.error(f'no benchmark is called "{name}"; --help lists them')
    if options.keep and options.arguments:
        parser.error("the manual describes each benchmark's defaults, so --keep takes no arguments")
    return options


def main():
    options = parse(sys.argv[1:])
    if options.prepare:
        for name in options.names:
            if name in RIVALS:
                rivals.python(RIVALS[name])
        publish({}, options.dir, options.keep)
        return 0
    failed, missed = [], []
    for name in options.names:
        if result := run(name, options.arguments):
            publish({name: result}, options.dir, options.keep)
            missed += [name] * any(map(report.is_missed, result["figures"]))
        else:
            failed.append(name)
    print(f"The results are in {options.dir}", flush=True)
    for what, names in ("Missed a target", missed), ("Failed", failed):
        if names:
            print(f"{what}: {', '.join(names)}", file=sys.stderr)
    return 2 if failed else 1 if missed else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit("Interrupted. The benchmarks that ended have their results.")

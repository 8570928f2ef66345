"""Turns results into Markdown tables and a chart.

A result has a date, a machine, versions and figures. A figure has `what`, `value` and `unit`, and
may have a range, a target (`at_most` or `at_least`), an `aim` beyond that, and a contender (`who`).
Those with an aim make the headline table.
"""

import re

HEADLINE = ("round", "memory", "small", "large", "link")


def number(value):
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}"


def amount(figure, with_range=True):
    scale, unit = 1, figure["unit"]
    if unit == "s" and figure["value"] < 0.1:
        scale, unit = 1000, "ms"
    text = number(figure["value"] * scale) + ("" if unit.startswith("%") else " ") + unit
    if with_range and "samples" in figure:
        low, high = (number(figure[end] * scale) for end in ("low", "high"))
        text += f" ({low} to {high}; n={figure['samples']})"
    return text


def is_missed(figure):
    value = figure["value"]
    return not figure.get("at_least", value) <= value <= figure.get("at_most", value)


def target(figure):
    for key, words in ("at_most", "At most"), ("at_least", "At least"):
        if key in figure:
            return f"{words} {figure[key]:g}" + (": **missed**" if is_missed(figure) else "")
    return ""


def markdown(header, rows):
    lines = [f"| {' | '.join(row)} |" for row in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])


def title(figure):
    return figure["what"][0].upper() + figure["what"][1:]


def figures_of(results):
    return [figure for result in results for figure in result["figures"]]


def origins(results):
    """One line for each machine, with the days and versions that it measured."""
    lines = []
    for machine in dict.fromkeys(result["machine"] for result in results):
        there = [result for result in results if result["machine"] == machine]
        days = sorted({result["date"] for result in there})
        versions = {f"{name} {at}": 0 for one in there for name, at in one["versions"].items()}
        lines.append(f"Measured on {' and '.join(days)}: {machine}. {', '.join(versions)}.")
    return "\n\n".join(lines)


def headline_table(results):
    aimed = [figure for figure in figures_of(results) if "aim" in figure]
    rows = [[title(f), amount(f), target(f), f"{f['aim']:g}"] for f in aimed]
    return markdown(["Work", "Roundel", "Target", "Aim"], rows)


def tables(results):
    """All but the headline table: one with a column for each contender, and one for the rest."""
    figures = [figure for figure in figures_of(results) if "aim" not in figure]
    cells = {(title(f), f["who"]): amount(f) for f in figures if "who" in f}
    parts = []
    if cells:
        whats, whos = (dict.fromkeys(keys) for keys in zip(*cells, strict=True))
        rows = [[what, *(cells.get((what, who), "") for who in whos)] for what in whats]
        parts.append(markdown(["Figure", *whos], rows))
    if rows := [[title(f), amount(f), target(f)] for f in figures if "who" not in f]:
        parts.append(markdown(["Figure", "Measured", "Target"], rows))
    return "\n\n".join([*parts, origins(results)])


def blocks(results):
    """The Markdown for each benchmark, by name. The headline's benchmarks share two blocks."""
    found = {}
    if first := [results[name] for name in HEADLINE if name in results]:
        found = {"headline": headline_table(first), "details": tables(first)}
    return found | {name: tables([one]) for name, one in results.items() if name not in HEADLINE}


def fill(page, results):
    """Rewrites the text between `<!-- bench: NAME -->` and `<!-- end -->`, if NAME has results."""
    for name, text in blocks(results).items():
        place = re.compile(rf"(<!-- bench: {name} -->\n).*?(<!-- end -->)", re.DOTALL)
        page = place.sub(lambda found, text=text: f"{found[1]}{text}\n{found[2]}", page)
    return page

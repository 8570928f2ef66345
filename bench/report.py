"""Turns results into Markdown tables and a chart.

A result has its figures and their origin. A figure has `what`, `value` and `unit`, and
may have a range, a target (`at_most` or `at_least`), an `aim` beyond that, and a contender (`who`).
Those with an aim make the headline table, and those named "ROW: COLUMN" a grid.
"""

import re

HEADLINE = ("round", "memory", "small", "large", "link")
FLARE = ("flare_round", "flare_small")
SUPERLINK = ("superlink_small", "superlink_round")
COMPARED = (*HEADLINE, *SUPERLINK, *FLARE)  # These share their tables, and the chart.
LOWER_CASE_NAMES = ("gloo", "hivemind", "int8", "npz", "pfl")


def number(value, digits=3):
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.{digits}g}"


def amount(figure, with_range=True):
    scale, unit = 1, figure["unit"]
    if unit == "s" and figure["value"] < 0.1:
        scale, unit = 1000, "ms"
    # Accuracies differ by hundredths of a point.
    digits = 4 if unit == "%" and figure["value"] >= 10 else 3
    text = number(figure["value"] * scale, digits) + ("" if unit.startswith("%") else " ") + unit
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
            return f"{words} {number(figure[key])}" + (": **missed**" if is_missed(figure) else "")
    return ""


def markdown(header, rows):
    lines = [f"| {' | '.join(row)} |" for row in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])


def title(figure):
    what = figure["what"]
    return what if what.startswith(LOWER_CASE_NAMES) else what[0].upper() + what[1:]


def figures_of(results):
    return [figure for result in results.values() for figure in result["figures"]]


def origins(results):
    """One line for each machine and Roundel, with the days and the rivals' versions."""
    groups = {}
    for name, result in results.items():
        groups.setdefault((result["machine"], result["versions"]["Roundel"]), []).append(name)
    lines = []
    for (machine, _), names in groups.items():
        there = [results[name] for name in names]
        which = f" ({', '.join(f'`{name}`' for name in names)})" if len(groups) > 1 else ""
        days = " and ".join(sorted({result["date"] for result in there}))
        versions = {f"{name} {at}": 0 for one in there for name, at in one["versions"].items()}
        lines.append(f"Measured{which} on {days}, on {machine}, with {', '.join(versions)}.")
    if busy := [f"`{name}`" for name, result in results.items() if result["busy"]]:
        lines.append(f"**Other work was using the machine** during {', '.join(busy)}.")
    return "\n\n".join(lines)


def headline_table(results):
    aimed = [figure for figure in figures_of(results) if "aim" in figure]
    rows = [[title(f), amount(f), target(f), f"{f['aim']:g}"] for f in aimed]
    return markdown(["Work", "Roundel", "Target", "Aim"], rows)


def cell(figure):
    return "; ".join(filter(None, [amount(figure), target(figure).lower()]))


def grids(figures):
    """A table for each set of columns that several rows have, and the figures that are in none."""
    rows, groups = {}, {}
    for figure in figures:
        row, _, column = title(figure).partition(": ")
        rows.setdefault(row, {})[column] = figure
    for row, cells in rows.items():
        groups.setdefault(tuple(cells), []).append(row)
    made, rest = [], list(figures)
    for columns, names in groups.items():
        if len(columns) > 1 and len(names) > 1:
            header = ["", *(column[0].upper() + column[1:] for column in columns)]
            made.append(markdown(header, [[row, *map(cell, rows[row].values())] for row in names]))
            rest = [figure for figure in rest if title(figure).partition(": ")[0] not in names]
    return made, rest


def tables(results):
    """All but the headline table: a column for each contender, then grids, then the rest."""
    figures = [figure for figure in figures_of(results) if "aim" not in figure]
    cells = {(title(f), f["who"]): amount(f) for f in figures if "who" in f}
    parts = []
    if cells:
        whats, whos = (dict.fromkeys(keys) for keys in zip(*cells, strict=True))
        rows = [[what, *(cells.get((what, who), "") for who in whos)] for what in whats]
        parts.append(markdown(["Figure", *whos], rows))
    made, rest = grids([figure for figure in figures if "who" not in figure])
    parts += made
    if rows := [[title(f), amount(f), target(f)] for f in rest]:
        parts.append(markdown(["Figure", "Measured", "Target"], rows))
    return "\n\n".join([*parts, origins(results)])


def compared(results):
    return {name: results[name] for name in COMPARED if name in results}


def blocks(results):
    """The Markdown for each benchmark, by name."""
    found = {name: tables({name: one}) for name, one in results.items() if name not in COMPARED}
    if shared := compared(results):
        return {"headline": headline_table(shared), "details": tables(shared)} | found
    return found


def fill(page, results):
    """Rewrites the text between `<!-- bench: NAME -->` and `<!-- end -->`, if NAME has results."""
    for name, text in blocks(results).items():
        place = re.compile(rf"(<!-- bench: {name} -->\n).*?(<!-- end -->)", re.DOTALL)
        page = place.sub(lambda found, text=text: f"{found[1]}{text}\n{found[2]}", page)
    return page

"""The headline chart: a panel of bars for each figure that has several contenders.

It has no background, and its colours read on both light and dark pages.
"""

import report
from matplotlib import rc_context
from matplotlib.figure import Figure

INK, OURS, RIVAL, FLOOR = "#768390", "#2f81f7", "#c08a3e", "#768390"
STYLE = {"text.color": INK, "font.size": 10, "svg.hashsalt": "roundel"}
COLUMNS = 2
# Of Flower's two APIs only the faster is drawn, since the other's bars would dwarf the rest.
LABELS = {"Flower, start_server": "Flower", "Flower, SuperLink": None}


def draw_panel(axes, figures):
    colours = [{"Roundel": OURS, "Bare TLS": FLOOR}.get(f["who"], RIVAL) for f in figures]
    values = [figure["value"] for figure in figures]
    names = [LABELS.get(figure["who"], figure["who"]) for figure in figures]
    bars = axes.barh(names, values, 0.66, color=colours)
    labels = axes.bar_label(bars, [report.amount(f, with_range=False) for f in figures], padding=4)
    for figure, *texts in zip(figures, labels, axes.get_yticklabels(), strict=True):
        ours = figure["who"] == "Roundel"
        for text in texts:
            text.set(color=OURS if ours else INK, weight="bold" if ours else "normal")
    axes.set_title(report.title(figures[0]), loc="left", weight="bold", size=10)
    axes.set(xticks=[], xlim=(0, 1.3 * max(values)))
    axes.invert_yaxis()
    axes.tick_params(length=0)
    axes.spines[["top", "right", "bottom"]].set_visible(False)
    axes.spines["left"].set_color(INK)


def draw(results, path):
    """Draws nothing if the results have no contenders."""
    panels = {}
    for figure in report.figures_of(report.compared(results)):
        if "who" in figure and LABELS.get(figure["who"], True):
            panels.setdefault(figure["what"], []).append(figure)
    if not panels:
        return
    with rc_context(STYLE):
        rows = -(-len(panels) // COLUMNS)
        page = Figure((9.6, 1.6 * rows + 0.3), layout="constrained")
        page.get_layout_engine().set(hspace=0.14, h_pad=0.08)
        page.supxlabel("Shorter is better. Python sites that do no training, over TLS.", size=9)
        for index, figures in enumerate(panels.values(), 1):
            draw_panel(page.add_subplot(rows, COLUMNS, index), figures)
        page.savefig(path, transparent=True, metadata={"Date": None})

// The charts of some runs, one for each name, with the controls that they share.

import { arrange, empty, h, refill, searchBox, segments, toggle } from "./dom.js";
import { byName, count } from "./format.js";
import { Panel } from "./panel.js";
import { place } from "./place.js";

export const AXES = [
  ["step", "Step"],
  ["wall", "Wall time"],
  ["simulated", "Simulated time"],
];
const MACHINE = "system";

/** Each run's contents. One that cannot be read has none, and is named in `failures`. */
export async function gather(runs, bySite) {
  const answers = await Promise.allSettled(runs.map((run) => run.contents(bySite)));
  const failures = answers.flatMap(({ reason }, i) =>
    reason ? [`${runs[i].id}: ${reason.message}`] : [],
  );
  return {
    contents: answers.map(({ value }) => value ?? { series: [], series_count: 0 }),
    failures,
  };
}

/** What sites log by step gets a chart apart from what goes by round. */
function collect(runs, contents) {
  const charts = new Map();
  runs.forEach((run, i) => {
    const scalars = contents[i].series.filter((series) => series.kind === "scalar");
    const sites = [...new Set(scalars.map((series) => series.site).filter(Boolean))].sort(byName);
    const colours = new Map(sites.map((site, k) => [site, k + 1]));
    for (const series of scalars) {
      const apart = series.site && !series.by_round;
      const id = apart ? `${series.name}@sites` : series.name;
      if (!charts.has(id)) charts.set(id, { id, name: series.name, apart, lines: [] });
      const alone = place.view === "run";
      const own = alone && series.by_round ? "mean" : run.label;
      const label = series.site ? `${alone ? "" : `${run.label} · `}${series.site}` : own;
      const colour = alone ? (colours.get(series.site) ?? 0) : run.colour;
      charts.get(id).lines.push({ run, series, label, colour });
    }
  });
  for (const { lines } of charts.values()) lines.sort((a, b) => a.colour - b.colour);
  return [...charts.values()];
}

/** Charts with a common prefix get a section if they are many; the machine's always do. */
function divide(charts) {
  const prefix = ({ name }) => (name.includes("/") ? name.split("/")[0] : "");
  const sizes = new Map();
  for (const chart of charts) sizes.set(prefix(chart), (sizes.get(prefix(chart)) ?? 0) + 1);
  const sections = new Map([["", []]]);
  for (const chart of charts.sort((a, b) => byName(a.id, b.id))) {
    const name = prefix(chart) === MACHINE || sizes.get(prefix(chart)) > 3 ? prefix(chart) : "";
    if (!sections.has(name)) sections.set(name, []);
    sections.get(name).push(chart);
  }
  return [...sections]
    .filter(([, some]) => some.length)
    .sort(([a], [b]) => (a === MACHINE) - (b === MACHINE));
}

export class Charts {
  panels = new Map();
  sections = new Map();
  search = searchBox("Filter charts", place.get("filter"), (filter) =>
    place.set({ filter }, { soon: true }),
  );
  weight = h("output");
  slider = h("input", {
    type: "range",
    min: 0,
    max: 0.99,
    step: 0.01,
    oninput: () => place.set({ smooth: Number(this.slider.value) || null }, { soon: true }),
  });
  controls = h(".contents");
  toolbar = h(
    ".toolbar",
    { hidden: true },
    this.search,
    h("label.slider", null, "Smoothing", this.slider, this.weight),
    this.controls,
  );
  board = h(".board");
  foot = h();
  element = h("div", null, this.toolbar, this.board, this.foot);

  async show(runs) {
    const bySite = place.get("by") === "site";
    const { contents, failures } = await gather(runs, bySite);
    if (this.closed) return;
    const all = collect(runs, contents);
    const simulated = contents.some(({ series }) => series.some((one) => one.simulated));
    const axes = AXES.slice(0, simulated ? 3 : 2);
    const axis = axes.find(([name]) => name === place.get("axis"))?.[0] ?? "step";
    const words = place.get("filter").toLowerCase().split(/\s+/);
    const charts = all.filter(({ name }) =>
      words.every((word) => name.toLowerCase().includes(word)),
    );
    this.toolbar.hidden = all.length === 0;
    this.showControls(axes, axis, runs.some((run) => run.federation) && { bySite });
    this.showBoard(charts, axis);
    const left = contents.reduce((sum, one) => sum + one.series_count - one.series.length, 0);
    refill(this.foot, [all.length, charts.length, left, runs.length, failures], () => {
      if (charts.length) {
        const advice = "Drag over a chart to zoom, and double-click to go back.";
        return h(
          "p.faint.hint",
          null,
          left ? `${count(left)} further series are left out; see roundel metrics.` : advice,
        );
      }
      if (all.length) return empty("No chart matches", "The filter looks at the metrics' names.");
      if (!runs.length) return empty("Every run is hidden", "Click a name above to show it again.");
      const advice =
        "Numbers from run.log(…), site.log(…) and each round's metrics appear here as they arrive.";
      return !failures.length && empty("No metrics yet", advice);
    });
    if (failures.length) throw new Error(failures.join("\n"));
  }

  showControls(axes, axis, sites) {
    const log = place.get("log") === "1";
    const without = (prefix) =>
      Object.fromEntries(
        [...place.params.keys()]
          .filter((name) => name.startsWith(prefix))
          .map((name) => [name, null]),
      );
    this.slider.value = Number(place.get("smooth")) || 0;
    this.weight.value = Number(this.slider.value).toFixed(2);
    refill(this.controls, [axes, axis, log, sites], () => [
      segments("Horizontal axis", axes, axis, (name) =>
        place.set({ ...without("zoom:"), axis: name === "step" ? null : name }),
      ),
      toggle("Log scale", log, (on) => place.set({ ...without("log:"), log: on ? 1 : null })),
      sites && toggle("By site", sites.bySite, (on) => place.set({ by: on ? "site" : null })),
    ]);
  }

  showBoard(charts, axis) {
    const panels = new Map();
    const elements = divide(charts).map(([name, some]) => {
      if (!this.sections.has(name)) {
        const grid = h(".grid");
        const summary = h("summary", null, name === MACHINE ? "Machine" : name);
        this.sections.set(name, {
          grid,
          element: name ? h("details.section", { open: true }, summary, grid) : grid,
        });
      }
      for (const { id, name: title, apart, lines } of some) {
        panels.set(id, this.panels.get(id) ?? new Panel(id, title, apart && "logged by sites"));
        // The machine is sampled by the clock, whatever step the script is at.
        panels.get(id).show(lines, name === MACHINE ? "wall" : axis);
      }
      const { grid, element } = this.sections.get(name);
      arrange(
        grid,
        some.map(({ id }) => panels.get(id).element),
      );
      return element;
    });
    for (const [id, panel] of this.panels) if (!panels.has(id)) panel.close();
    this.panels = panels;
    arrange(this.board, elements);
  }

  close() {
    this.closed = true;
    for (const panel of this.panels.values()) panel.close();
  }
}

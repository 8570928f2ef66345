// The table of runs.

import { isLive, lifetime } from "./api.js";
import * as dom from "./dom.js";
import { ago, byName, count, date, duration, number, setting } from "./format.js";
import { link, place } from "./place.js";
import { cell, columnsOf, describe, matcher, sorted } from "./search.js";

const { h } = dom;

const ROWS_AT_ONCE = 60;
const COLUMNS_OFFERED = 200;
const STATES = ["running", "waiting", "finished", "stopped", "interrupted", "failed", "damaged"];
const FIXED = {
  name: "Run",
  state: "State",
  step: "Progress",
  started: "Started",
  duration: "Took",
};
const EXAMPLE = `with roundel.track("baseline", config={"lr": 0.01}) as run:
    run.log({"loss": loss}, step=step)`;

export function progress(run) {
  if (run.state === "damaged" || run.step < 0) return "";
  if (!run.federation) return `step ${count(run.step)}`;
  return `round ${count(run.step)} of ${count(run.rounds)}`;
}

export function labels(run) {
  const project = run.project && h("span.chip.project", { title: "Project" }, run.project);
  return [project, run.tags.map((tag) => h("span.chip", null, tag))];
}

function folders(roots) {
  return roots.map((root) => (root === "." ? "this folder" : root.replace(/\/*$/, "/"))).join(", ");
}

function valueCell(run, column) {
  const value = cell(run, column);
  if (value === undefined) return h("td.number.faint", null, "–");
  const isMetric = column.startsWith("metric:");
  const odd = isMetric && !Number.isFinite(value);
  const exact = isMetric ? String(value) : setting(value);
  return h(
    `td.number.clip${odd ? ".odd" : ""}`,
    { title: exact },
    isMetric ? number(value) : exact,
  );
}

export class RunTable {
  rowCount = ROWS_AT_ONCE;
  columnFilter = "";
  found = [];
  title = h(".title");
  filters = h(".contents");
  columnList = h(".choices");
  body = h();
  tray = h();
  end = h();
  search = dom.searchBox("Search, such as: resnet lr<0.01 tag:best", place.get("q"), (q) => {
    this.rowCount = ROWS_AT_ONCE;
    place.set({ q }, { soon: true });
  });
  picker = h(
    "details.picker",
    { ontoggle: () => place.onchange() },
    h("summary.button", null, "Columns"),
    h(
      ".popover",
      null,
      dom.searchBox("Find a column", "", (text) => {
        this.columnFilter = text.toLowerCase();
        place.onchange();
      }),
      this.columnList,
    ),
  );
  toolbar = h(".toolbar", null, this.search, this.filters, this.picker);
  element = h(
    "div",
    { onclick: (event) => (this.picker.open &&= event.composedPath().includes(this.picker)) },
    [this.title, this.toolbar, this.body, this.end, this.tray],
  );
  close = dom.watchSight(this.end, (near) => {
    if (!near || this.rowCount >= this.found.length) return;
    this.rowCount *= 2;
    place.onchange();
  });

  show(catalog) {
    const { runs } = catalog;
    const [state, project, q] = ["state", "project", "q"].map((name) => place.get(name));
    const input = this.search.querySelector("input");
    if (input.value !== q) input.value = q;
    this.order = place.get("sort", "-started");
    const query = JSON.stringify([state, project, q, this.order]);
    if (runs !== this.runs || query !== this.query) {
      Object.assign(this, { runs, query });
      const kept = runs.filter(
        (run) => [run.state, ""].includes(state) && [run.project, ""].includes(project),
      );
      this.found = sorted(kept.filter(matcher(q)), this.order);
      this.known = columnsOf(runs, this.found);
    }
    this.selected = new Set(place.all("select").filter((id) => catalog.byId.has(id)));
    const chosen = place.all("column");
    this.columns = chosen.length ? chosen.filter((one) => one !== "none") : this.known.usual;

    document.title = "Runs · Roundel";
    this.toolbar.hidden = runs.length === 0;
    this.showTitle(catalog);
    this.showFilters(state, project);
    this.showPicker();
    this.showBody(catalog);
    this.showTray();
  }

  showTitle({ runs, roots, problem }) {
    const some = this.found.length < runs.length ? `${count(this.found.length)} of ` : "";
    const text = `${some}${count(runs.length)} in ${folders(roots)}`;
    const damaged = runs.filter((run) => run.state === "damaged").length;
    const warn = damaged > 0 && place.get("state") !== "damaged";
    dom.refill(this.title, [text, problem, warn && damaged], () => [
      h("h1", null, "Runs"),
      h("span.faint", { role: "status" }, text),
      warn && h("a.odd", { href: link("runs", { state: "damaged" }) }, `${count(damaged)} damaged`),
      problem && dom.problem(problem),
    ]);
  }

  showFilters(state, project) {
    const totals = STATES.map((one) => [one, this.runs.filter((run) => run.state === one).length]);
    const states = totals
      .filter(([one, total]) => total > 0 || one === state)
      .map(([one, total]) => [one, `${one} (${count(total)})`]);
    const projects = [...new Set([project, ...this.runs.map((run) => run.project)])]
      .filter(Boolean)
      .sort(byName)
      .map((one) => [one, one]);
    const pick = (name) => (value) => place.set({ [name]: value });
    dom.refill(this.filters, [states, state, projects, project], () => [
      dom.menu("State", [["", "Any state"], ...states], state, pick("state")),
      projects.length > 0 &&
        dom.menu("Project", [["", "Any project"], ...projects], project, pick("project")),
    ]);
  }

  showPicker() {
    if (!this.picker.open) return;
    const offered = this.known.all
      .filter((column) => column.slice(7).toLowerCase().includes(this.columnFilter))
      .slice(0, COLUMNS_OFFERED);
    const choice = (column) => {
      const checked = this.columns.includes(column);
      const next = checked
        ? this.columns.filter((one) => one !== column)
        : [...this.columns, column];
      const onchange = () => place.set({ column: next.length ? next : "none" });
      const box = h("input", { type: "checkbox", checked, onchange, "data-key": column });
      const { kind, name } = describe(column);
      return h("label", null, box, h("span.clip", null, name), h("small", null, kind));
    };
    dom.refill(this.columnList, [offered, this.columns], () =>
      offered.length ? offered.map(choice) : h("p.faint", null, "No such metric or config key."),
    );
  }

  showBody({ runs, roots }) {
    const rows = this.found.slice(0, this.rowCount);
    const times = (run) => [ago(run.started), duration(lifetime(run))];
    const ages = rows.map((run) => [run.id, run.stamp, run.state, run.step, times(run)]);
    const facts = [
      ages,
      this.columns,
      this.order,
      [...this.selected],
      this.found.length,
      runs.length,
    ];
    const scrolled = this.body.firstChild?.firstChild?.scrollLeft;
    dom.refill(this.body, facts, () => {
      if (rows.length)
        return h(
          ".card.runs",
          null,
          dom.table(
            this.headings(),
            rows.map((run) => this.row(run)),
          ),
        );
      if (runs.length) {
        const clear = () => place.set({ q: "", state: "", project: "" });
        return dom.empty(
          "No run matches",
          "Search for words in a name, tag or config, compare as in loss<0.5, or leave out with -word.",
          h("button", { onclick: clear }, "Clear the filters"),
        );
      }
      return dom.empty(
        "No runs yet",
        `Runs in ${folders(roots)} appear here as they start. Track a script:`,
        h("pre", null, EXAMPLE),
        "or start a federation:",
        h("pre", null, "roundel run job.yaml -- python train.py"),
      );
    });
    if (scrolled && rows.length) this.body.firstChild.firstChild.scrollLeft = scrolled;
  }

  headings() {
    const all = this.found.every((run) => this.selected.has(run.id));
    const box = h("input", {
      type: "checkbox",
      checked: all,
      "aria-label": "Select all that match",
      "data-key": "all",
      onchange: () => this.select(this.found, !all),
    });
    box.indeterminate = !all && this.selected.size > 0;
    const heading = (column) => {
      const fixed = Object.hasOwn(FIXED, column);
      const way = { [column]: "ascending", [`-${column}`]: "descending" };
      const current = Object.hasOwn(way, this.order) ? way[this.order] : "none";
      const onclick = () => place.set({ sort: current === "ascending" ? `-${column}` : column });
      const { kind, name } = fixed ? { name: FIXED[column] } : describe(column);
      const text = [kind && h("small", null, kind), h("span.clip", null, name)];
      const button = h("button.sort", { onclick, "data-key": `sort ${column}` }, text);
      return h(fixed ? `th.${column}` : "th.number", { "aria-sort": current }, button);
    };
    return [h("th.pick", null, box), [...Object.keys(FIXED), ...this.columns].map(heading)];
  }

  row(run) {
    const checked = this.selected.has(run.id);
    const box = h("input", {
      type: "checkbox",
      checked,
      "aria-label": `Select ${run.id}`,
      "data-key": `select ${run.id}`,
      onclick: (event) => this.select(event.shiftKey ? this.stretch(run) : [run], !checked),
    });
    const name = h(
      "a.clip",
      { href: link("run", { run: run.id }), "data-key": `open ${run.id}` },
      run.name || run.id,
    );
    const below = h(
      ".below",
      null,
      run.name && run.id !== run.name && h("span.clip", null, run.id),
      labels(run),
    );
    const rest =
      run.state === "damaged"
        ? h("td.reason", { colspan: 3 + this.columns.length }, dom.message(run.reason))
        : [
            h(
              "td.step",
              null,
              progress(run),
              run.federation && isLive(run) && h("progress", { value: run.step, max: run.rounds }),
            ),
            h("td.started", { title: date(run.started) }, ago(run.started)),
            h("td.duration", null, duration(lifetime(run))),
            this.columns.map((column) => valueCell(run, column)),
          ];
    return h(checked ? "tr.selected" : "tr", { "data-run": run.id }, [
      h("td.pick", null, h("label", null, box)),
      h("td.name", null, name, below),
      h("td.state", { title: run.reason || run.state }, dom.badge(run.state)),
      rest,
    ]);
  }

  /** The runs from the one that was picked last to this one. */
  stretch(run) {
    const ends = [this.picked ?? run.id, run.id].map((id) =>
      this.found.findIndex((one) => one.id === id),
    );
    return ends[0] < 0 ? [run] : this.found.slice(Math.min(...ends), Math.max(...ends) + 1);
  }

  select(runs, on) {
    for (const run of runs) this.selected[on ? "add" : "delete"](run.id);
    this.picked = runs.at(-1)?.id;
    place.set({ select: [...this.selected] });
  }

  showTray() {
    const ids = [...this.selected];
    dom.refill(
      this.tray,
      ids,
      () =>
        ids.length > 0 &&
        h(".tray", null, [
          h("span", null, `${count(ids.length)} selected`),
          h("button.plain", { onclick: () => place.set({ select: null }) }, "Clear"),
          h("a.button.primary", { href: link("compare", { run: ids }) }, "Compare"),
        ]),
    );
  }

  press({ key, target }) {
    const row = target.closest("tr[data-run]");
    const move = {
      j: "nextSibling",
      ArrowDown: "nextSibling",
      k: "previousSibling",
      ArrowUp: "previousSibling",
    }[key];
    if (move && !target.matches("select") && !this.picker.open) {
      (row ? row[move] : this.body.querySelector("tr[data-run]"))?.querySelector("a").focus();
    } else if (key === "x" && row) {
      row.querySelector("input").click();
    } else if (key === "c" && this.selected.size) {
      this.tray.querySelector("a").click();
    } else if (key === "Escape" && this.picker.open) {
      this.picker.open = false;
    } else {
      return false;
    }
    return true;
  }
}

// What runs were given and what repeats them; for several runs, where they differ.

import { getExact, remember } from "./api.js";
import { swatch } from "./colours.js";
import { card, empty, h, refill, saveAs, searchBox, table, toggle } from "./dom.js";
import { byName, flatten, number, plural, setting } from "./format.js";
import { link, place } from "./place.js";

const ROWS_AT_MOST = 2000;
const DIFF_LINES_AT_MOST = 5000;

function quoted(word) {
  return /^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`;
}

/** A run's values by section. */
function sectionsOf(run, { config, job, script }) {
  const { command, packages, git: { diff, ...git } = {}, ...rest } = script ?? {};
  const line = Array.isArray(command) ? { command: command.map(String).map(quoted).join(" ") } : {};
  const results = Object.entries(run.last).map(([name, value]) => [name, number(value, 6)]);
  return {
    Config: flatten(config),
    Job: flatten(job),
    "Last metrics": new Map(place.view === "run" ? [] : results),
    Script: flatten({ ...line, ...rest, ...(Object.keys(git).length ? { git } : {}) }),
    Packages: flatten(packages),
  };
}

function diffCard(diff) {
  const kind = (line) => ({ "+": "added", "-": "removed", "@": "place" })[line[0]];
  const lines = diff.split("\n");
  const rows = lines
    .slice(0, DIFF_LINES_AT_MOST)
    .map((line) => h("span", { "data-change": kind(line) }, `${line}\n`));
  const save = () =>
    saveAs("uncommitted.diff", new Blob([diff], { type: "application/octet-stream" }));
  const more =
    lines.length > rows.length && `… and ${plural(lines.length - rows.length, "more line")}`;
  return card(
    "Uncommitted changes",
    h("button.plain", { onclick: save }, "Download"),
    h("pre.diff", { tabindex: 0 }, rows, more),
  );
}

export class Config {
  memories = new Map();
  controls = h(".contents");
  search = searchBox("Filter keys", place.get("key"), (key) => place.set({ key }, { soon: true }));
  body = h(".stack");
  element = h("div", null, h(".toolbar", null, this.search, this.controls), this.body);

  async show(runs) {
    const versions = runs.map((run) => [run.id, run.stamp]);
    const records = await Promise.all(
      runs.map((run, i) => {
        if (!this.memories.has(run.id)) this.memories.set(run.id, remember());
        return this.memories.get(run.id)(versions[i], () => getExact("record", { run: run.id }));
      }),
    );
    const several = runs.length > 1;
    const all = !several || place.get("keys") === "all";
    const wanted = place.get("key").toLowerCase();
    refill(
      this.controls,
      [several, all],
      () =>
        several && toggle("Only differences", !all, (on) => place.set({ keys: on ? null : "all" })),
    );
    const values = runs.map((run, i) => sectionsOf(run, records[i]));
    const sections = Object.keys(values[0] ?? {}).map((title) => {
      const maps = values.map((one) => one[title]);
      const rows = [...new Set(maps.flatMap((map) => [...map.keys()]))].sort(byName).map((name) => {
        const kinds = new Set(
          maps.map((map) => `${typeof map.get(name)} ${setting(map.get(name))}`),
        );
        return {
          name,
          differs: kinds.size > 1,
          cells: maps.map((map) => (map.has(name) ? setting(map.get(name)) : null)),
        };
      });
      return {
        title,
        rows: rows.filter(
          ({ name, differs }) => (all || differs) && name.toLowerCase().includes(wanted),
        ),
      };
    });
    const shown = sections.filter(({ rows }) => rows.length);
    const diff = !several && !wanted && records[0]?.script?.git?.diff;
    refill(this.body, [shown, diff, runs.map((run) => run.label)], () => {
      if (shown.length)
        return [
          several ? sideBySide(runs, shown) : shown.map(alone),
          typeof diff === "string" && diff && diffCard(diff),
        ];
      if (wanted) return empty("No key matches");
      return all
        ? empty("No config", "Pass config={…} to roundel.track, or give the job a config section.")
        : empty("These runs do not differ", "Their configs and last metrics are the same.");
    });
  }
}

function rowsOf(rows) {
  const cell = (text) => (text === null ? h("td.faint", null, "–") : h("td.value", null, text));
  const more = rows.length - ROWS_AT_MOST;
  return [
    rows
      .slice(0, ROWS_AT_MOST)
      .map(({ name, differs, cells }) =>
        h("tr", { "data-differs": differs }, h("th.key", { scope: "row" }, name), cells.map(cell)),
      ),
    more > 0 && h("tr", null, h("td.faint", null, `${plural(more, "more key")}; use the filter`)),
  ];
}

function alone({ title, rows }) {
  return card(
    title,
    null,
    h(
      title === "Packages" ? ".capped.scroller" : ".scroller",
      { tabindex: 0 },
      h("table.pairs", null, h("tbody", null, rowsOf(rows))),
    ),
  );
}

function sideBySide(runs, sections) {
  const heading = (run) =>
    h(
      "th",
      null,
      h("a.member", { href: link("run", { run: run.id }) }, swatch(run.colour), run.label),
    );
  const rows = sections.map(({ title, rows: some }) => [
    h("tr.part", null, h("th", { scope: "rowgroup" }, title), h("td", { colspan: runs.length })),
    rowsOf(some),
  ]);
  return h(
    ".card.differences",
    { "data-all": place.get("keys") === "all" },
    table([h("td"), runs.map(heading)], rows),
  );
}

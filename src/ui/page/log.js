// A run's log: its end, followed while the reader is there, and earlier lines on request.

import { get, version } from "./api.js";
import { empty, fill, h, menu, problem, refill, searchBox, segments } from "./dom.js";
import { byName, date } from "./format.js";
import { place } from "./place.js";

const LEVELS = [
  ["0", "All"],
  ["1", "Warnings"],
  ["2", "Errors"],
];
const FOLLOWED_AT_MOST = 5000; // Lines; following a run for days must not fill the browser.

function toRow([id, time, level, site, text]) {
  const onclick = () => place.set({ site });
  const who = site && h("button.plain", { onclick, title: "Only this site", tabindex: -1 }, site);
  const when = h("time", { title: date(time) }, date(time).slice(11));
  return h(".line", { "data-id": id, "data-level": level }, when, who, h("span", null, text));
}

export class Log {
  search = searchBox("Search the log", place.get("text"), (text) =>
    place.set({ text }, { soon: true }),
  );
  sites = new Set();
  controls = h(".contents");
  earlier = h("button", { hidden: true, onclick: () => this.loadEarlier() }, "Earlier lines");
  lines = h();
  foot = h();
  window = h(
    ".card.log",
    { tabindex: 0, role: "log", "aria-live": "off" },
    this.earlier,
    this.lines,
    this.foot,
  );
  element = h("div", null, h(".toolbar", null, this.search, this.controls), this.window);

  async show([run]) {
    const level = LEVELS.find(([value]) => value === place.get("level"))?.[0] ?? "0";
    const filter = { run: run.id, level, site: place.get("site"), text: place.get("text") };
    this.showControls(filter);
    const same = JSON.stringify(filter) === JSON.stringify(this.filter);
    const seen = JSON.stringify(version(run));
    if (same && seen === this.seen) return;
    const { lines, more } = await get("log", {
      ...filter,
      after: same ? this.lines.lastChild?.dataset.id : null,
    });
    const { scrollHeight, scrollTop, clientHeight } = this.window;
    const following = !same || scrollHeight - scrollTop - clientHeight < 24;
    if (same && more && !following) return; // It would take away what is being read.
    Object.assign(this, { filter, seen });
    if (!same || more) {
      fill(this.lines);
      this.earlier.hidden = !more;
    }
    this.lines.append(...lines.reverse().map(toRow));
    while (following && this.lines.children.length > FOLLOWED_AT_MOST) {
      this.lines.firstChild.remove();
      this.earlier.hidden = false;
    }
    this.showControls(filter, lines);
    const filtered = filter.text || filter.site || level !== "0";
    const nothing = filtered
      ? empty("No line matches")
      : empty("The log is empty", "What the run prints and reports appears here.");
    fill(this.foot, !this.lines.firstChild && nothing);
    if (following) this.window.scrollTop = this.window.scrollHeight;
  }

  /** The sites on offer are those of the lines that have been fetched. */
  showControls({ level, site }, lines = []) {
    for (const name of [site, ...lines.map((line) => line[3])]) if (name) this.sites.add(name);
    const sites = [...this.sites].sort(byName).map((name) => [name, name]);
    refill(this.controls, [level, site, sites], () => [
      sites.length > 0 &&
        menu("Site", [["", "Any site"], ...sites], site, (name) => place.set({ site: name })),
      segments("Level", LEVELS, level, (value) => place.set({ level: Number(value) || null })),
    ]);
  }

  async loadEarlier() {
    const first = this.lines.firstChild;
    try {
      const { lines, more } = await get("log", { ...this.filter, before: first.dataset.id });
      if (first !== this.lines.firstChild) return;
      const top = first.offsetTop - this.window.scrollTop;
      this.lines.prepend(...lines.reverse().map(toRow));
      this.earlier.hidden = !more;
      this.window.scrollTop = first.offsetTop - top;
    } catch (error) {
      fill(this.foot, problem(error.message));
    }
  }
}

// One run, or several side by side: the heading and the tabs.

import { get, isLive, lifetime, oneAtATime, remember, version } from "./api.js";
import { swatch } from "./colours.js";
import { badge, empty, fill, h, problem, refill } from "./dom.js";
import { count, date, duration, plural } from "./format.js";
import { place } from "./place.js";
import { labels, progress } from "./table.js";

const NAMED_AT_MOST = 24;

// Each is the class `title` of the module `name`, which is fetched when it is first shown.
// It has an `element` and `show(runs)`, which may fail, and perhaps `close()`.
const TABS = [
  { name: "federation", title: "Federation", fits: (one) => one?.federation },
  { name: "charts", title: "Charts", fits: () => true },
  { name: "media", title: "Media", fits: () => true },
  { name: "log", title: "Log", fits: (one) => one },
  { name: "files", title: "Files", fits: (one) => one },
  { name: "config", title: "Config", fits: () => true },
];

export class Detail {
  contents = new Map();
  head = h();
  took = h("span");
  tabs = h("nav.tabs", { "aria-label": "Views" });
  trouble = h();
  stage = h(".stage");
  element = h("div", null, this.head, this.tabs, this.trouble, this.stage);

  show(catalog, home) {
    const ids = [...new Set(place.all("run"))];
    const found = ids.map((id) => catalog.byId.get(id)).filter(Boolean);
    const uses = new Map();
    for (const run of found) uses.set(run.name, (uses.get(run.name) ?? 0) + 1);
    this.all = found.map((run, colour) => {
      const label = run.name && uses.get(run.name) === 1 ? run.name : run.id;
      return { ...run, colour, label, contents: (bySite) => this.contentsOf(run, bySite) };
    });
    this.one = place.view === "run" ? this.all[0] : undefined;
    const missing = ids.filter((id) => !catalog.byId.has(id));
    const usable = this.all.filter((run) => run.state !== "damaged");
    const hidden = new Set(place.all("hide"));
    this.runs = this.one ? usable.slice(0, 1) : usable.filter((run) => !hidden.has(run.id));
    document.title = `${this.one?.label ?? "Compare"} · Roundel`;

    const { one } = this;
    if (one) fill(this.took, `${isLive(one) ? "so far" : "took"} ${duration(lifetime(one))}`);
    const facts = this.all.map((run) => [run.id, run.label, run.stamp, run.state, run.reason]);
    refill(this.head, [facts, missing, [...hidden], home], () => {
      const back = h("a.button", { href: home }, "All runs");
      if (!found.length) {
        const why = ids.length
          ? `${ids[0]} may have been moved or removed.`
          : "The link names none.";
        return empty("There is no such run", why, back);
      }
      return this.one ? this.describe(this.one, home) : this.list(hidden, missing, home);
    });
    this.showTabs(usable.length ? TABS.filter((tab) => tab.fits(this.one)) : []);
  }

  /** The run's series and models. */
  contentsOf(run, bySite = false) {
    if (!this.contents.has(run.id)) this.contents.set(run.id, remember());
    const load = () => get("run", { run: run.id, by_site: bySite ? 1 : null });
    return this.contents.get(run.id)([version(run), bySite], load);
  }

  describe(run, home) {
    const damaged = run.state === "damaged";
    const facts = [
      progress(run),
      !damaged && `started ${date(run.started).slice(0, 16)}`,
      !damaged && this.took,
    ];
    const ended = run.reason && !isLive(run);
    const grave = damaged || run.state === "failed";
    return [
      heading(home, run.name || run.id, badge(run.state), labels(run)),
      h(
        ".facts",
        null,
        h("code", null, run.folder),
        facts.map((fact) => fact && h("span", null, fact)),
      ),
      ended && (grave ? problem(run.reason) : h(".notice", null, run.reason)),
      run.dropped > 0 &&
        h(
          ".notice.warning",
          null,
          `${plural(run.dropped, "logged value")} could not be kept; the log says why.`,
        ),
    ];
  }

  list(hidden, missing, home) {
    const chip = (run) => {
      const on = !hidden.has(run.id);
      const hide = on ? [...hidden, run.id] : [...hidden].filter((id) => id !== run.id);
      const attributes = {
        "aria-pressed": on,
        title: `Show or hide ${run.id}`,
        "data-key": run.id,
      };
      const onclick = () => place.set({ hide });
      return h(
        "button.member",
        { ...attributes, onclick },
        swatch(run.colour),
        h("span.clip", null, run.label),
      );
    };
    const damaged = this.all.filter((run) => run.state === "damaged");
    const usable = this.all.filter((run) => run.state !== "damaged");
    const more = usable.length - NAMED_AT_MOST;
    return [
      heading(home, `Comparing ${plural(usable.length, "run")}`),
      h(
        ".members",
        null,
        usable.slice(0, NAMED_AT_MOST).map(chip),
        more > 0 && h("span.faint", null, `and ${count(more)} more`),
      ),
      damaged.map((run) => problem(`${run.id} is left out: ${run.reason}`)),
      missing.length > 0 && h(".notice.warning", null, `No longer here: ${missing.join(", ")}`),
    ];
  }

  showTabs(tabs) {
    const current = tabs.find((tab) => tab.name === place.get("tab")) ?? tabs[0];
    const links = tabs.map((tab) => [place.with({ tab: tab.name }), tab.title, tab === current]);
    this.tabs.hidden = this.stage.hidden = !current;
    refill(this.tabs, links, () =>
      links.map(([href, title, on]) =>
        h("a", { href, "aria-current": on && "page", "data-key": title }, title),
      ),
    );
    if (current !== this.current) {
      this.close();
      this.current = current;
      fill(this.stage);
      const update = oneAtATime(async () => {
        const text = await this.showTab(current, update).catch((error) => error.message);
        if (update === this.update) refill(this.trouble, text ?? "", () => text && problem(text));
      });
      this.update = update;
    }
    this.update?.();
  }

  /** Does nothing once `update` is no longer the one in charge. */
  async showTab(kind, update) {
    const module = kind && (await import(`./${kind.name}.js`));
    if (!module || update !== this.update) return;
    if (!this.tab) {
      this.tab = new module[kind.title]();
      fill(this.stage, this.tab.element);
    }
    await this.tab.show(this.runs);
  }

  press({ key }) {
    const tab = /^\d$/.test(key) && this.tabs.children[key - 1];
    if (tab) tab.click();
    return Boolean(tab);
  }

  close() {
    this.tab?.close?.();
    this.tab = this.update = undefined;
  }
}

function heading(home, title, ...more) {
  const back = h("a.faint", { href: home }, "Runs");
  return h(
    ".title",
    null,
    h(".crumbs", null, back, h("span.faint", null, "/"), h("h1", null, title)),
    more,
  );
}

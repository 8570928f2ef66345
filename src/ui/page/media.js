// Logged images, text, histograms and tables, each with a slider over its steps.

import { ask, get, key, oneAtATime, remember, url } from "./api.js";
import { gather } from "./charts.js";
import { colourOf, ink, swatch } from "./colours.js";
import { arrange, empty, fill, h, problem, refill, searchBox, table, watchSight } from "./dom.js";
import { byName, count, number, plural, setting } from "./format.js";
import { place } from "./place.js";
import { Plot } from "./plot.js";
import { Spread } from "./spread.js";

const STEPS_AT_MOST = 10000; // As the server has it.
const ROWS_AT_MOST = 500;
const SMALL_IMAGE = 200; // Pixels across. Such an image is enlarged without blurring.

async function picture(src, alt) {
  const image = h("img", { src, alt });
  await image.decode().catch(() => Promise.reject(new Error("This image cannot be shown.")));
  image.classList.toggle("small", image.naturalWidth < SMALL_IMAGE);
  return h("a.picture", { href: src, target: "_blank", title: "Open at full size" }, image);
}

function grid({ columns, rows }) {
  const cell = (value) =>
    typeof value === "number"
      ? h("td.number", { title: value }, Number.isInteger(value) ? String(value) : number(value, 6))
      : h("td.prose", null, setting(value ?? ""));
  const heading = (name, i) => h(typeof rows[0]?.[i] === "number" ? "th.number" : "th", null, name);
  const more = rows.length - ROWS_AT_MOST;
  return [
    table(
      columns.map(heading),
      rows.slice(0, ROWS_AT_MOST).map((row) => h("tr", null, row.map(cell))),
    ),
    more > 0 && h("p.faint.hint", null, `and ${plural(more, "more row")}`),
  ];
}

class Exhibit {
  memory = remember();
  plot = new Plot("bar");
  spread = new Spread();
  body = h(".exhibit.capped");
  step = h("output");
  slider = h("input", { type: "range", min: 0, disabled: true, oninput: () => this.choose() });
  update = oneAtATime(() => this.load().catch((error) => this.fail(error)));

  /** Those of one title show the same step, so that runs and sites can be compared. */
  constructor(title, owner) {
    this.id = title;
    const header = h("header", null, h("h2.clip", { title }, title), owner);
    const control = h(
      "label.slider",
      null,
      h("span.unseen", null, `Step of ${title}`),
      this.slider,
      this.step,
    );
    this.element = h("section.card", { "data-media": title }, header, this.body, control);
    this.forget = watchSight(this.element, (near) => (this.near = near) && this.update());
  }

  show(run, series) {
    Object.assign(this, { run, series });
    if (this.near) this.update();
  }

  /** The last step is not written down, so that it follows the run. */
  choose() {
    const at = Number(this.slider.value);
    const step = this.steps[at];
    const repeat = at - this.steps.indexOf(step);
    const value = at === this.steps.length - 1 ? null : `${step}${repeat ? `_${repeat}` : ""}`;
    place.set({ [`step:${this.id}`]: value }, { soon: true });
  }

  position() {
    const { steps } = this;
    const [step, repeat = 0] = place.get(`step:${this.id}`, "last").split("_").map(Number);
    if (Number.isNaN(step)) return steps.length - 1;
    const distance = (i) => Math.abs(steps[i] - step);
    const closest = steps.reduce((best, _, i) => (distance(i) < distance(best) ? i : best), 0);
    return steps[closest + repeat] === step ? closest + repeat : closest;
  }

  async load() {
    const { series, run } = this;
    const skip = Math.max(0, series.count - STEPS_AT_MOST);
    const params = key(run, series);
    this.steps = await this.memory(series.count, () => get("steps", { ...params, skip }));
    const at = this.position();
    this.slider.max = this.steps.length - 1;
    this.slider.value = at;
    this.slider.disabled = this.steps.length < 2;
    const facts = JSON.stringify([skip + at, ink("text"), series.kind === "histogram" && series]);
    if (facts === this.facts) return;
    const item = { ...params, index: skip + at };
    if (series.kind === "image") {
      fill(this.body, await picture(url("item", item), `${series.name} at step ${this.steps[at]}`));
    } else if (series.kind === "text") {
      fill(this.body, h("pre", { tabindex: 0 }, await (await ask("item", item)).text()));
    } else if (series.kind === "table") {
      fill(this.body, grid(await get("item", item)));
    } else {
      this.showHistogram(await get("item", item));
      await this.spread.show(params, colourOf(run.colour), skip, series.count - 1, item.index);
    }
    this.step.value = `step ${count(this.steps[at])}`;
    this.facts = facts;
  }

  showHistogram({ edges, counts, non_finite: odd }) {
    if (!this.element.isConnected) return;
    this.frame ??= h(".plot.low", { role: "img", "aria-label": "Histogram" }, this.plot.canvas);
    arrange(this.body, [
      this.frame,
      ...(odd > 0 ? [h("p.odd.hint", null, `${count(odd)} NaN or infinite`)] : []),
      this.spread.element,
    ]);
    const points = counts.map((y, i) => ({ x: edges[i] / 2 + edges[i + 1] / 2, y, i }));
    const describe = ({ y, i }) =>
      `${number(y)} from ${number(edges[i])} to ${number(edges[i + 1])}`;
    this.plot.drawBars(
      [{ colour: this.run.colour, points }],
      { min: edges[0], max: edges.at(-1) },
      {},
      describe,
    );
  }

  fail(error) {
    this.facts = undefined;
    fill(this.body, problem(error.message));
  }

  close() {
    this.forget();
    this.plot.close();
  }
}

export class Media {
  exhibits = new Map();
  toolbar = h(
    ".toolbar",
    { hidden: true },
    searchBox("Filter media", place.get("media"), (media) => place.set({ media }, { soon: true })),
  );
  grid = h(".grid.narrow");
  foot = h();
  element = h("div", null, this.toolbar, this.grid, this.foot);

  async show(runs) {
    const { contents, failures } = await gather(runs);
    if (this.closed) return;
    const all = runs
      .flatMap((run, i) => contents[i].series.map((series) => ({ run, series })))
      .filter(({ series }) => series.kind !== "scalar" && series.kind !== "artifact")
      .sort((a, b) => byName(a.series.name, b.series.name));
    const wanted = place.get("media").toLowerCase();
    const exhibits = new Map();
    for (const { run, series } of all.filter((one) =>
      one.series.name.toLowerCase().includes(wanted),
    )) {
      const name = JSON.stringify(key(run, series));
      const owner = () =>
        h(
          ".legend",
          null,
          place.view !== "run" &&
            h("span", null, swatch(run.colour), h("span.clip", null, run.label)),
          series.site,
        );
      exhibits.set(name, this.exhibits.get(name) ?? new Exhibit(series.name, owner()));
      exhibits.get(name).show(run, series);
    }
    for (const [name, exhibit] of this.exhibits) if (!exhibits.has(name)) exhibit.close();
    this.exhibits = exhibits;
    arrange(
      this.grid,
      [...exhibits.values()].map((exhibit) => exhibit.element),
    );
    this.toolbar.hidden = all.length === 0;
    refill(this.foot, [all.length > 0, exhibits.size > 0], () => {
      if (exhibits.size) return null;
      if (all.length) return empty("Nothing matches", "The filter looks at names.");
      return empty(
        "No media yet",
        "Logged images, figures, text, histograms and tables appear here, step by step.",
      );
    });
    if (failures.length) throw new Error(failures.join("\n"));
  }

  close() {
    this.closed = true;
    for (const exhibit of this.exhibits.values()) exhibit.close();
  }
}

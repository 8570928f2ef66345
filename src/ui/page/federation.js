// A federation at a glance: what it waits for, its sites, its rounds, and what they cost.

import { get, isLive, remember, url, version } from "./api.js";
import { AXES } from "./charts.js";
import { ink, swatch } from "./colours.js";
import { arrange, card, empty, h, iconButton, refill, table } from "./dom.js";
import { byName, bytes, count, duration, number, plural } from "./format.js";
import { Panel } from "./panel.js";
import { place } from "./place.js";
import { Plot } from "./plot.js";
import { Timeline, stateName } from "./timeline.js";

const NAMED_AT_MOST = 12;
const CURVES = 3;
const METRIC_COLUMNS = 6;
const EXCLUSIONS_AT_MOST = 200;
const ROUNDS_A_PAGE = 100; // As the server has it.

function tile(label, value, note, meter) {
  return h(".tile", { "data-tile": label }, [
    h("small", null, label),
    h("strong", null, value),
    meter && h("progress", { value: meter[0], max: meter[1], "aria-label": label }),
    h("span.faint", null, note),
  ]);
}

function tiles(run, status, states) {
  const { round, total_rounds, best, bytes: traffic, epsilon, privacy, rounds } = status;
  const present = Object.entries(states).filter(([, total]) => total > 0);
  const sites = present.reduce((sum, [, total]) => sum + total, 0);
  const last = rounds.at(-1);
  const simulated = last?.simulated_time;
  const times = rounds.map((one) => one.seconds).sort((a, b) => a - b);
  const budget = privacy?.budget;
  const download = h(
    "a",
    { href: url("model", { run: run.id, name: "best.safetensors" }) },
    "download",
  );
  return [
    tile(
      "Rounds",
      [count(round), h("span.faint", null, ` of ${count(total_rounds)}`)],
      times.length > 0 && `typically ${duration(times[times.length >> 1])} each`,
      [round, total_rounds],
    ),
    simulated == null
      ? tile(
          "Sites",
          count(sites),
          present.map(([state, total]) => `${count(total)} ${stateName(state)}`).join(", "),
        )
      : tile(
          "Simulated time",
          duration(simulated),
          `at round ${count(last.number)}, with ${plural(last.included.length, "client")}`,
        ),
    best &&
      tile(run.job.best ? `Best ${run.job.best.metric}` : "Best model", number(best.value), [
        `in round ${count(best.round)} · `,
        download,
      ]),
    traffic &&
      tile(
        "Traffic",
        bytes(traffic.up + traffic.down),
        `${bytes(traffic.up)} up, ${bytes(traffic.down)} down`,
      ),
    privacy &&
      tile(
        "Privacy spent",
        [
          `ε ${number(epsilon, 3)}`,
          budget != null && h("span.faint", null, ` of ${number(budget)}`),
        ],
        `at δ ${number(privacy.delta)}, over ${plural(privacy.rounds, "round")}`,
        budget != null && [Math.min(Number(epsilon), budget), budget],
      ),
  ];
}

function waiting({ reason, waiting_for: names }) {
  const more = names.length - NAMED_AT_MOST;
  return h(".notice.wait", null, [
    h("div", null, [
      h("strong", null, names.length ? "Waiting for" : "Now"),
      names.slice(0, NAMED_AT_MOST).map((name) => h("span.chip", null, name)),
      more > 0 && `and ${count(more)} more`,
    ]),
    h("span", null, reason || "between two rounds"),
  ]);
}

/** One row for each run of rounds that a site missed for the same reason, the latest first. */
function exclusions(rounds) {
  const rows = [];
  const open = new Map();
  for (const round of [...rounds].reverse()) {
    for (const [what, reasons] of [
      ["update", round.excluded],
      ["evaluation", round.evaluation_excluded],
    ]) {
      for (const [site, reason] of Object.entries(reasons)) {
        const row = open.get(`${what} ${site}`);
        if (row?.reason === reason && row.first === round.number + 1) {
          row.first = round.number;
        } else {
          rows.push({ what, site, reason, first: round.number, last: round.number });
          open.set(`${what} ${site}`, rows.at(-1));
        }
      }
    }
  }
  if (!rows.length)
    return empty("Nobody was left out", "Every site that these rounds asked is in them.");
  const cells = ({ what, site, reason, first, last }) =>
    h("tr", null, [
      h("td.number", null, first === last ? count(first) : `${count(first)}–${count(last)}`),
      h("td", null, site),
      h("td.prose", null, what === "evaluation" && h("span.chip", null, what), reason),
    ]);
  const more = rows.length - EXCLUSIONS_AT_MOST;
  return [
    table(
      [h("th.number", null, "Round"), h("th", null, "Site"), h("th", null, "Reason")],
      rows.slice(0, EXCLUSIONS_AT_MOST).map(cells),
    ),
    more > 0 && h("p.faint.hint", null, `${count(more)} more are in roundel status --json.`),
  ];
}

function roundTable(rounds, best) {
  const values = rounds.map((round) => {
    const evaluated = Object.entries(round.evaluation).map(([name, value]) => [
      `eval/${name}`,
      value,
    ]);
    return new Map([...evaluated, ...Object.entries(round.metrics)]);
  });
  const names = [...new Set(values.flatMap((some) => [...some.keys()]))]
    .sort(byName)
    .slice(0, METRIC_COLUMNS);
  const traffic = rounds.some((round) => round.bytes);
  const row = (round, i) => {
    const asked = round.included.length + Object.keys(round.excluded).length;
    const short = round.included.length < asked;
    return h("tr", null, [
      h(
        "td",
        null,
        h(
          "a",
          { href: place.with({ round: round.number }), title: "Show in the timeline" },
          count(round.number),
        ),
        round.number === best?.round && h("span.chip.project", null, "best"),
      ),
      h("td.number", null, duration(round.seconds)),
      h(
        short ? "td.number.odd" : "td.number",
        { title: round.included.slice(0, 50).join(", ") },
        `${count(round.included.length)} of ${count(asked)}`,
      ),
      traffic &&
        ["up", "down"].map((way) =>
          h("td.number", null, round.bytes ? bytes(round.bytes[way]) : "–"),
        ),
      names.map((name) =>
        h("td.number", null, values[i].has(name) ? number(values[i].get(name)) : "–"),
      ),
    ]);
  };
  const headings = ["Took", "Sites", ...(traffic ? ["Up", "Down"] : []), ...names];
  return table(
    [h("th", null, "Round"), headings.map((name) => h("th.number", null, name))],
    rounds.map(row).reverse(),
  );
}

class RoundBars {
  plot = new Plot("bar");

  /** `parts` are [label, value of a round, colour] triples, which are stacked. */
  constructor(title, parts, spell, scale) {
    Object.assign(this, { parts, spell, scale });
    const legend =
      parts.length > 1 &&
      h(
        ".legend",
        null,
        parts.map(([label, , colour]) => h("span", null, swatch(colour), label)),
      );
    this.element = card(
      title,
      legend,
      h(".plot.low", { role: "img", "aria-label": title }, this.plot.canvas),
    );
  }

  show(rounds) {
    const series = this.parts.map(([, value, colour]) => ({
      colour,
      points: rounds.map((round) => ({ x: round.number, y: value(round) ?? 0 })),
    }));
    const facts = JSON.stringify([series, ink("text")]);
    this.element.hidden = !series.some(({ points }) => points.some((point) => point.y > 0));
    if (this.element.hidden || facts === this.facts) return;
    this.facts = facts;
    const describe = ({ x, y }, i) => `${this.parts[i][0]} in round ${count(x)}: ${this.spell(y)}`;
    const [min, max] = [rounds[0].number - 0.5, rounds.at(-1).number + 0.5];
    this.plot.drawBars(series, { unit: "step", min, max }, this.scale, describe);
  }
}

export class Federation {
  memories = [remember(), remember()];
  wait = h(".banner");
  tiles = h(".tiles");
  panels = new Map();
  curves = h(".grid.fitted.curves");
  timeline = new Timeline();
  bars = [
    new RoundBars("Wall time by round", [["Time", (round) => round.seconds, 0]], duration, {
      unit: "time",
    }),
    new RoundBars(
      "Traffic by round",
      [
        ["Up", (round) => round.bytes?.up, 1],
        ["Down", (round) => round.bytes?.down, 2],
      ],
      bytes,
      { label: bytes },
    ),
  ];
  pager = h(".tools");
  rounds = h(".capped");
  excluded = h(".capped.exclusions");
  history = h("div", { hidden: true }, [
    h(
      ".grid.fitted",
      null,
      this.bars.map((bars) => bars.element),
    ),
    h(
      ".stack",
      null,
      card("Exclusions", null, this.excluded),
      card("Rounds", this.pager, this.rounds),
    ),
  ]);
  element = h(
    "div",
    { hidden: true },
    this.wait,
    this.tiles,
    this.timeline.element,
    this.curves,
    this.history,
  );

  async show([run]) {
    const last = /^\d{1,9}$/.test(place.get("until")) ? Number(place.get("until")) : null;
    const ask = (memory, params) =>
      memory([version(run), params], () => get("status", { run: run.id, ...params }));
    const status = await ask(this.memories[0], {});
    const { rounds } = last === null ? status : await ask(this.memories[1], { last });
    const [states, { series }] = await Promise.all([
      this.timeline.show(run, status),
      run.contents(),
    ]);
    if (this.closed) return;
    this.element.hidden = false;
    const live = isLive(status);
    refill(this.wait, [live, status.reason, status.waiting_for], () => live && waiting(status));
    refill(this.tiles, [status.round, status.best, status.bytes, status.total_rounds, states], () =>
      tiles(run, status, states),
    );
    // The banner only grows, or all below it would jump with each change of its words.
    this.wait.style.minHeight = live ? `${this.wait.offsetHeight}px` : "";
    this.history.hidden = status.round === 0;
    for (const bars of this.bars) bars.show(rounds);
    refill(this.rounds, [rounds, status.best, place.with({ round: null })], () =>
      roundTable(rounds, status.best),
    );
    refill(this.excluded, rounds, () => exclusions(rounds));
    this.showPager(rounds, last, status.round);
    this.showCurves(run, series);
  }

  /** A few of the rounds' means, evaluations first. */
  showCurves(run, all) {
    const rank = ({ name }) => 2 * name.startsWith("eval/") + /loss|epsilon/.test(name);
    const chosen = all
      .filter((series) => series.by_round && !series.site)
      .sort((a, b) => rank(b) - rank(a) || byName(a.name, b.name))
      .slice(0, CURVES);
    const axis = AXES.some(([name]) => name === place.get("axis")) ? place.get("axis") : "step";
    const elements = chosen.map((series) => {
      if (!this.panels.has(series.name))
        this.panels.set(series.name, new Panel(series.name, series.name));
      const panel = this.panels.get(series.name);
      panel.show([{ run, series, label: "mean", colour: 0 }], axis);
      return panel.element;
    });
    arrange(this.curves, elements);
  }

  showPager(rounds, last, latest) {
    const first = rounds[0]?.number ?? 1;
    const go = (until) => () => place.set({ until });
    const next = last + ROUNDS_A_PAGE < latest ? last + ROUNDS_A_PAGE : null;
    refill(
      this.pager,
      [first, last, latest],
      () =>
        (first > 1 || last !== null) && [
          h(
            "span.faint",
            null,
            `${count(first)}–${count(rounds.at(-1)?.number ?? 0)} of ${count(latest)}`,
          ),
          iconButton("left", "Earlier page", go(first - 1), {
            disabled: first === 1,
            "data-key": "earlier",
          }),
          iconButton("right", "Later page", go(next), {
            disabled: last === null,
            "data-key": "later",
          }),
        ],
    );
  }

  close() {
    this.closed = true;
    for (const bars of this.bars) bars.plot.close();
    for (const panel of this.panels.values()) panel.close();
  }
}

// Each site's state, beside what it did during a few rounds.

import { get, isLive, remember, version } from "./api.js";
import { badge, card, empty, h, iconButton, menu, problem, refill, searchBox, svg } from "./dom.js";
import { byName, count, duration, ticks } from "./format.js";
import { place } from "./place.js";

const SPANS = [1, 5, 20, 100];
const FILTER_FROM = 12; // Sites.

const PHASES = {
  fetching: "Download",
  evaluating: "Evaluation",
  training: "Training",
  sending: "Upload",
  elsewhere: "Outside the round",
  stalled: "Transfers failing",
  silent: "Silent",
};
const STATES = {
  idle: "waiting",
  fetching: "downloading",
  sending: "uploading",
  elsewhere: "busy elsewhere",
  "cut-off": "disconnected",
};

export function stateName(state) {
  return STATES[state] ?? state;
}

export class Timeline {
  memory = remember();
  tools = h(".contents");
  search = searchBox("Find a site", place.get("sites"), (sites) =>
    place.set({ sites }, { soon: true }),
  );
  body = h();
  element = card("Sites", h(".tools", null, this.search, this.tools), this.body);

  /** Returns how many sites are in each state. */
  async show(run, status) {
    // A simulation has other clients in every round.
    const usual = status.rounds.at(-1)?.simulated_time == null ? 5 : 1;
    const rounds = SPANS.find((span) => span === Number(place.get("span"))) ?? usual;
    const last = /^\d{1,9}$/.test(place.get("round")) ? Number(place.get("round")) : null;
    const params = { run: run.id, rounds, last, text: place.get("sites") };
    const picture = await this.memory([version(run), params], () => get("sites", params)).catch(
      (error) => error,
    );
    if (picture instanceof Error) {
      refill(this.body, picture.message, () => problem(picture.message));
      return {};
    }
    this.search.hidden = picture.matching < FILTER_FROM && !params.text;
    this.showTools(picture, rounds, last, status.round);
    const awaited = new Set(status.waiting_for);
    const open = last === null && status.round < status.total_rounds && isLive(run);
    refill(this.body, [picture, [...awaited], open], () => {
      if (picture.sites.length) return this.draw(picture, awaited, isLive(run), open);
      if (params.text) return empty("No site matches");
      return status.round > 0
        ? empty("No timeline", "It reaches back only so far.")
        : empty("No site yet", "Invite one with roundel invite JOB NAME.");
    });
    return picture.states;
  }

  showTools({ commits, earlier }, rounds, last, latest) {
    const first = commits[0]?.[0] ?? (last ?? latest) + 1;
    const go = (round) => () => place.set({ round });
    const spans = SPANS.map((span) => [String(span), span > 1 ? `${span} rounds` : "1 round"]);
    refill(this.tools, [first, earlier, rounds, last, latest], () => [
      last !== null && h("button.plain.lit", { onclick: go(null) }, "Latest"),
      iconButton("left", "Earlier rounds", go(first - 1), {
        disabled: !earlier,
        "data-key": "earlier",
      }),
      iconButton("right", "Later rounds", go(last + rounds < latest ? last + rounds : null), {
        disabled: last === null,
        "data-key": "later",
      }),
      menu("Rounds in view", spans, String(rounds), (span) => place.set({ span })),
    ]);
  }

  draw(picture, awaited, live, open) {
    const { from, to, commits, simulated } = picture;
    const percent = (ms) => (100 * (ms - from)) / Math.max(1, to - from);
    const sites = [...picture.sites].sort(
      (a, b) => (simulated && a.spans[0][1] - b.spans[0][1]) || byName(a.name, b.name),
    );
    const ends = commits.map(([, ms]) => `M${percent(ms)} 0v1`).join("");
    const row = (site) => {
      const bars = site.spans.map(([phase, begin, end]) => {
        const box = {
          x: percent(begin),
          width: percent(end) - percent(begin),
          y: 0.22,
          height: 0.56,
        };
        const title = svg(
          "title",
          null,
          `${site.name}: ${PHASES[phase]}, ${duration((end - begin) / 1000)}`,
        );
        return svg("rect", { ...box, "data-phase": phase }, title);
      });
      const since =
        live && site.since > 0 && duration(Math.round((picture.now - site.since) / 1000));
      const lane = {
        viewBox: "0 0 100 1",
        preserveAspectRatio: "none",
        role: "img",
        "aria-label": summarize(site),
      };
      return h(awaited.has(site.name) ? ".lane.awaited" : ".lane", { "data-site": site.name }, [
        h("span.clip.site", { title: `${site.name}: ${summarize(site)}` }, site.name),
        h(
          "span.now",
          null,
          !simulated && [
            badge(site.state, stateName(site.state)),
            since && h("small", null, since),
          ],
        ),
        svg("svg", lane, svg("path", { d: ends }), bars),
      ]);
    };
    const mark = (ms, text) => h("span", { style: { left: `${percent(ms)}%` } }, text);
    const starts = [from, ...commits.map(([, ms]) => ms), to];
    const numbers = commits.map(([round]) => round);
    if (open && commits.length) numbers.push(numbers.at(-1) + 1);
    const names = numbers.flatMap((round, i) => {
      const wide = percent(starts[i + 1]) - percent(starts[i]) > 3;
      return wide || round % 10 === 0 ? [mark((starts[i] + starts[i + 1]) / 2, String(round))] : [];
    });
    const seconds = ticks(0, (to - from) / 1000, 6, "time").map((value) =>
      mark(from + value * 1000, duration(value)),
    );
    const scale = (title, marks) =>
      h(".lane.scale", null, h("span", null, title), h("div", null, marks));
    const used = new Set(sites.flatMap((site) => site.spans.map(([phase]) => phase)));
    const legend = Object.entries(PHASES)
      .filter(([phase]) => used.has(phase))
      .map(([phase, text]) => h("span", null, h("i.swatch.block", { "data-phase": phase }), text));
    const left = picture.matching - sites.length;
    return h(simulated ? ".timeline.simulated" : ".timeline", null, [
      used.size > 0 && scale("Round", names),
      h(".lanes", { tabindex: sites.length > FILTER_FROM && 0 }, sites.map(row)),
      used.size > 0 && scale(simulated ? "Simulated time" : "Time", seconds),
      h(
        ".legend",
        null,
        legend,
        left > 0 && h("span", null, `${count(left)} more sites; find one by name`),
      ),
    ]);
  }
}

function summarize({ spans }) {
  const totals = new Map();
  for (const [phase, begin, end] of spans)
    totals.set(phase, (totals.get(phase) ?? 0) + end - begin);
  return (
    [...totals].map(([phase, ms]) => `${PHASES[phase]} ${duration(ms / 1000)}`).join(", ") ||
    "nothing in these rounds"
  );
}

// The table's columns, and finding and ordering runs by them.

import { lifetime } from "./api.js";
import { byName, flatten, setting } from "./format.js";

const USUAL_METRICS = 3;
const USUAL_SETTINGS = 3;
const DULL = new Set(["config:job.name", "config:job.rounds", "config:job.address"]);

const derived = new WeakMap();

function facts(run) {
  if (!derived.has(run)) {
    const config = flatten(run.job, "job.", flatten(run.config));
    const words = [run.name, run.id, run.project, run.state, ...run.tags];
    for (const value of config.values()) words.push(setting(value));
    derived.set(run, { config, text: words.join("\n").toLowerCase() });
  }
  return derived.get(run);
}

/** A column is "metric:NAME", "config:KEY", "duration", or a member of the run. */
export function cell(run, column) {
  const name = column.slice(7);
  if (column.startsWith("config:")) return facts(run).config.get(name);
  if (column.startsWith("metric:")) {
    return Object.hasOwn(run.last, name) ? Number(run.last[name]) : undefined;
  }
  if (run.state === "damaged" && ["duration", "step", "started"].includes(column)) return undefined;
  if (column === "duration") return lifetime(run);
  return Object.hasOwn(run, column) ? run[column] : undefined;
}

/** Its kind and its name. */
export function describe(column) {
  if (column.startsWith("config:job.")) return { kind: "job", name: column.slice(11) };
  return { kind: column.slice(0, 6), name: column.slice(7) };
}

/** All metric and config columns of `runs`, and the few that tell most about those `found`. */
export function columnsOf(runs, found) {
  const columns = new Map();
  const wanted = new Set(found);
  for (const run of runs) {
    const meet = (column, value) => {
      const text = setting(value);
      if (!columns.has(column)) columns.set(column, { uses: 0, text, varies: false });
      const known = columns.get(column);
      if (wanted.has(run) && value !== null) known.uses += typeof value === "number" ? 1 : 0.75;
      known.varies ||= text !== known.text;
    };
    for (const name of Object.keys(run.last)) meet(`metric:${name}`, 0);
    for (const [name, value] of facts(run).config) meet(`config:${name}`, value);
  }
  const weight = (column) =>
    columns.get(column).uses * (/loss|acc|strategy.name/i.test(column) ? 2 : 1);
  const best = (some) => some.filter(weight).sort((a, b) => weight(b) - weight(a));
  const all = [...columns.keys()].sort(byName);
  const metrics = all.filter((column) => column.startsWith("metric:"));
  const settings = all.filter((column) => column.startsWith("config:"));
  const varied = settings.filter((column) => columns.get(column).varies && !DULL.has(column));
  return {
    all: [...metrics, ...settings],
    usual: [...best(metrics).slice(0, USUAL_METRICS), ...best(varied).slice(0, USUAL_SETTINGS)],
  };
}

const TESTS = {
  "<": (order) => order < 0,
  "<=": (order) => order <= 0,
  ">": (order) => order > 0,
  ">=": (order) => order >= 0,
  "=": (order) => order === 0,
  "!=": (order) => order !== 0,
};

function holds(value, operator, wanted) {
  if (value === undefined) return false;
  const text = setting(typeof value === "number" ? String(value) : value).toLowerCase();
  const goal = wanted.toLowerCase();
  if (operator === ":") return text.includes(goal);
  if (text === goal) return TESTS[operator](0);
  const numeric = typeof value === "number" && !Number.isNaN(Number(wanted));
  return TESTS[operator](numeric ? value - Number(wanted) : byName(text, goal));
}

function parseTerm(term) {
  if (term.length > 1 && term.startsWith("-")) {
    const test = parseTerm(term.slice(1));
    return (run) => !test(run);
  }
  const mentions = (run) => facts(run).text.includes(term.toLowerCase());
  const [, name, operator, wanted] = term.match(/^(.+?)(<=|>=|!=|[<>=:])(.*)$/) ?? [];
  if (!name) return mentions;
  if (!wanted) return () => true; // It is still being typed.
  return (run) => {
    if (name === "tag") return run.tags.some((tag) => holds(tag, operator, wanted));
    const values = [`metric:${name}`, `config:${name}`, name, `config:job.${name}`].map((one) =>
      cell(run, one),
    );
    const value = values.find((one) => one !== undefined);
    return value === undefined ? mentions(run) : holds(value, operator, wanted);
  };
}

/** Every term must hold: `word`, `"two words"`, `-word`, `lr<0.01`, `tag:best`. */
export function matcher(query) {
  const terms = query.replace(/\s+(<=|>=|!=|[<>=])\s*/g, "$1").match(/(?:"[^"]*"?|\S)+/g) ?? [];
  const tests = terms.map((term) => parseTerm(term.replaceAll('"', "")));
  return (run) => tests.every((test) => test(run));
}

/** `order` is a column, after "-" for descending. Runs without a value come last either way. */
export function sorted(runs, order) {
  const sign = order.startsWith("-") ? -1 : 1;
  const column = order.replace(/^-/, "");
  const lacks = (value) => value === undefined || Number.isNaN(value);
  const compare = (a, b) => {
    if (lacks(a) || lacks(b)) return lacks(a) - lacks(b);
    if (typeof a === "number" && typeof b === "number") return sign * (a - b);
    return sign * byName(setting(a), setting(b));
  };
  return runs
    .map((run) => [cell(run, column), run])
    .sort(([a, one], [b, other]) => compare(a, b) || byName(one.id, other.id))
    .map(([, run]) => run);
}

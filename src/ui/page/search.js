// The table's columns, and finding and ordering runs by them.

import { byName, flatten, setting } from "./format.js";

const USUAL_METRICS = 3;
const USUAL_SETTINGS = 3;

const derived = new WeakMap();

function facts(run) {
  if (!derived.has(run)) {
    const config = flatten(run.config);
    const words = [run.name, run.id, run.project, run.state, ...run.tags];
    for (const [name, value] of config) words.push(name, setting(value));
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
  if (column === "duration") return Math.max(0, run.updated - run.started);
  return Object.hasOwn(run, column) ? run[column] : undefined;
}

/** All metric and config columns, and the few that tell most about these runs. */
export function columnsOf(runs) {
  const uses = new Map();
  const values = new Map();
  for (const run of runs) {
    for (const name of Object.keys(run.last)) uses.set(name, (uses.get(name) ?? 0) + 1);
    for (const [name, value] of facts(run).config) {
      if (!values.has(name)) values.set(name, { uses: 0, seen: new Set() });
      values.get(name).uses++;
      values.get(name).seen.add(setting(value));
    }
  }
  const weight = (name) => uses.get(name) * (/loss|acc/i.test(name) ? 2 : 1);
  const metrics = [...uses.keys()].sort(byName);
  const settings = [...values.keys()].sort(byName);
  const common = [...metrics].sort((a, b) => weight(b) - weight(a));
  const varied = settings
    .filter((name) => values.get(name).seen.size > 1)
    .sort((a, b) => values.get(b).uses - values.get(a).uses);
  const label = (some, others) => [
    ...some.map((name) => `metric:${name}`),
    ...others.map((name) => `config:${name}`),
  ];
  return {
    all: label(metrics, settings),
    usual: label(common.slice(0, USUAL_METRICS), varied.slice(0, USUAL_SETTINGS)),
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
    const values = [`metric:${name}`, `config:${name}`, name].map((one) => cell(run, one));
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

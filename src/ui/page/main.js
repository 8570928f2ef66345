// The frame of the page: its bar, theme and keys, following the address, and polling.

import { ask, isLive, oneAtATime } from "./api.js";
import { Detail } from "./detail.js";
import { empty, fill, h, iconButton, problem, refill } from "./dom.js";
import { link, place } from "./place.js";
import { RunTable } from "./table.js";

const POLL_MS = 2000;

const KEYS = [
  ["/", "Search or filter"],
  ["j k ↑ ↓", "Move through the runs"],
  ["Enter", "Open a run"],
  ["x", "Select a run"],
  ["c", "Compare the selected runs"],
  ["r", "Back to all runs"],
  ["1 – 6", "Change tabs"],
  ["+ − ← → 0", "Zoom, pan and reset the chart that has the focus"],
  ["l", "Its log scale"],
  ["t", "Light or dark"],
  ["?", "These keys"],
];

const darkSystem = matchMedia("(prefers-color-scheme: dark)");
const outage = h();
const pulse = h("span.pulse");
const stage = h("main");
const home = h(
  "a.brand",
  { href: link("runs") },
  h("img", { src: "icon.svg", alt: "" }),
  "Roundel",
);
const help = h(
  "dialog",
  { "aria-label": "Keys", onclick: () => help.close() },
  h("h2", null, "Keys"),
  h("dl.keys", null, KEYS.map(describeKeys)),
);

let catalog;
let catalogText;
let view;
let viewName;
let theme = stored(() => localStorage.getItem("theme"));

function describeKeys([keys, text]) {
  const caps = keys.split(" ").map((one) => (one === "–" ? " to " : h("kbd", null, one)));
  return [h("dt", null, caps), h("dd", null, text)];
}

/** A browser may forbid storage. */
function stored(use) {
  try {
    return use();
  } catch {
    return null;
  }
}

function applyTheme() {
  document.documentElement.dataset.theme = theme ?? (darkSystem.matches ? "dark" : "light");
  show();
}

/** Choosing what the system has means following the system again. */
function switchTheme() {
  const dark = document.documentElement.dataset.theme !== "dark";
  theme = dark === darkSystem.matches ? null : dark ? "dark" : "light";
  stored(() => (theme ? localStorage.setItem("theme", theme) : localStorage.removeItem("theme")));
  applyTheme();
}

function makeView() {
  if (place.view === "runs") return new RunTable();
  if (place.view === "run" || place.view === "compare") return new Detail();
  const back = h("a.button", { href: link("runs") }, "All runs");
  return { element: empty("There is no such view", "The link may be cut short.", back) };
}

function show() {
  if (!catalog) return;
  const name = JSON.stringify([place.view, place.all("run")]);
  if (name !== viewName) {
    viewName = name;
    view?.close?.();
    view = makeView();
    fill(stage, view.element);
    scrollTo(0, 0);
  }
  if (place.view === "runs") home.href = place.with({});
  view.show?.(catalog, home.href);
}

async function fetchCatalog() {
  const text = await (await ask("runs")).text();
  if (text !== catalogText) {
    catalogText = text;
    catalog = JSON.parse(text);
    catalog.byId = new Map(catalog.runs.map((run) => [run.id, run]));
  }
  const live = catalog.runs.filter(isLive);
  for (const run of live) run.seen = Date.now();
  return live.length;
}

const poll = oneAtATime(async () => {
  let live = 0;
  let trouble = "";
  try {
    live = await fetchCatalog();
  } catch (error) {
    trouble = `${error.message}. ${catalog ? "What you see may be old; trying" : "Trying"} again…`;
  }
  refill(outage, trouble, () => trouble && problem(trouble));
  refill(pulse, live, () => live > 0 && `${live} live`);
  if (!trouble) show();
});

function onKey(event) {
  const typing = event.target.matches("select, input:not([type=checkbox], [type=range])");
  if (typing && event.key === "Escape") event.target.blur();
  if (event.defaultPrevented || event.ctrlKey || event.metaKey || event.altKey) return;
  const actions = {
    "/": () => stage.querySelector("input[type=search]")?.focus(),
    "?": () => (help.open ? help.close() : help.showModal()),
    r: () => home.click(),
    t: switchTheme,
  };
  if (!typing && Object.hasOwn(actions, event.key)) {
    actions[event.key]();
    event.preventDefault();
  } else if ((!typing || event.key === "ArrowDown") && !help.open && view?.press?.(event)) {
    event.preventDefault();
  }
}

const bar = h(
  "header.bar",
  null,
  home,
  pulse,
  iconButton("keys", "Keys (?)", () => help.showModal()),
  iconButton("theme", "Light or dark (t)", switchTheme),
);
fill(document.body, bar, h(".outage", null, outage), stage, help);
place.read();
place.onchange = show;
applyTheme();
darkSystem.addEventListener("change", applyTheme);
addEventListener("keydown", onKey);
addEventListener("hashchange", () => {
  place.read();
  show();
});
document.addEventListener("visibilitychange", () => document.hidden || poll());
(async function follow() {
  try {
    if (!document.hidden || !catalog) await poll();
  } finally {
    setTimeout(follow, POLL_MS);
  }
})();

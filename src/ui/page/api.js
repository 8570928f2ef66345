// Asking the server. A failure is an Error whose message is fit to show.

import { changed } from "./place.js";

export function url(what, params = {}) {
  return `api/${what}?${changed("", params)}`;
}

// A browser fails requests once too many are open, as a comparison of 1,000 runs would have them.
const OPEN_AT_MOST = 12;
const queue = [];
let open = 0;

async function fetchInTurn(address) {
  if (open++ >= OPEN_AT_MOST) await new Promise((go) => queue.push(go));
  try {
    return await fetch(address);
  } finally {
    open--;
    queue.pop()?.(); // The latest question is about what is on the screen now.
  }
}

export async function ask(what, params) {
  const response = await fetchInTurn(url(what, params)).catch(() => {
    throw new Error("`roundel ui` does not answer");
  });
  if (!response.ok) throw new Error((await response.text()) || response.statusText);
  return response;
}

export async function get(what, params) {
  return (await ask(what, params)).json();
}

/** Keeps integers exact, such as a 64-bit seed, where the browser can. */
export async function getExact(what, params) {
  return JSON.parse(await (await ask(what, params)).text(), (_, value, { source = "" } = {}) =>
    /^-?\d{16,}$/.test(source) && !Number.isSafeInteger(value) ? BigInt(source) : value,
  );
}

/** The parameters that name one series of a run. */
export function key(run, series) {
  const { name, site, kind, by_round } = series;
  return { run: run.id, name, site, kind, by_round };
}

export function isLive(run) {
  return run.state === "running" || run.state === "waiting";
}

/** In seconds. A live run's goes on while nothing is logged. */
export function lifetime(run) {
  const end = isLive(run) ? Math.max(run.updated, Date.now() / 1000) : run.updated;
  const seconds = Math.max(0, end - run.started);
  return isLive(run) ? Math.round(seconds) : seconds;
}

/** Returns a function that runs `work` now or, if it is running, once more afterwards. */
export function oneAtATime(work) {
  let busy = false;
  let again = false;
  return async () => {
    again = true;
    if (busy) return;
    busy = true;
    try {
      while (again) {
        again = false;
        await work();
      }
    } finally {
      busy = false;
    }
  };
}

/** Remembers the last answer until its `version` changes. A failure is not remembered. */
export function remember() {
  let known;
  let answer;
  return (version, load) => {
    const text = JSON.stringify(version);
    if (text !== known) {
      known = text;
      answer = load();
      answer.catch(() => (known = known === text ? undefined : known));
    }
    return answer;
  };
}

/** Changes whenever the run's data may have. */
export function version(run) {
  return [run.id, run.stamp, isLive(run) ? run.seen : run.state];
}

// Numbers, sizes and times for people.

export const byName = new Intl.Collator("en", { numeric: true }).compare;

/** Also takes the server's "NaN", "Infinity" and "-Infinity". */
export function number(given, digits = 4) {
  const value = Number(given);
  const size = Math.abs(value);
  if (!Number.isFinite(value)) return String(value).replace("Infinity", "∞");
  if (size !== 0 && (size < 1e-4 || size >= 1e9)) {
    return value.toExponential(digits - 1).replace(/\.?0*e\+?/, "e");
  }
  return size >= 10 ** digits ? count(Math.round(value)) : String(+value.toPrecision(digits));
}

const grouped = new Intl.NumberFormat("en");

export function count(value) {
  return grouped.format(value);
}

export function plural(value, word) {
  return `${count(value)} ${word}${value === 1 ? "" : "s"}`;
}

/** An axis's label, with as many digits as tell it from the one that is `gap` away. */
export function tick(value, gap) {
  const size = Math.abs(value);
  if (size < gap * 1e-9) return "0";
  const digits = Math.min(15, Math.max(3, Math.ceil(Math.log10(size / gap)) + 1));
  const [unit, suffix] = size >= 1e6 ? [1e6, "M"] : [1e3, "k"];
  if (size >= 1e3 && size < 1e9 && gap >= unit / 100) return number(value / unit, digits) + suffix;
  return number(value, digits);
}

export function bytes(value, digits = 3) {
  const power = Math.min(5, Math.max(0, Math.floor(Math.log10(Math.abs(value)) / 3)));
  return `${number(value / 1000 ** power, digits)} ${["B", "kB", "MB", "GB", "TB", "PB"][power]}`;
}

export function duration(seconds) {
  if (seconds < 0) return `-${duration(-seconds)}`;
  if (seconds > 0 && seconds < 1) return `${number(seconds * 1000, 3)}ms`;
  if (seconds < 59.5) return `${+seconds.toFixed(seconds < 10 ? 2 : 1)}s`;
  const whole = Math.round(seconds);
  const [big, bigName, small, smallName] =
    whole < 3600
      ? [60, "m", 1, "s"]
      : whole < 86400
        ? [3600, "h", 60, "m"]
        : [86400, "d", 3600, "h"];
  const rest = Math.floor((whole % big) / small);
  return `${Math.floor(whole / big)}${bigName}${rest ? ` ${rest}${smallName}` : ""}`;
}

export function ago(time) {
  const seconds = Date.now() / 1000 - time;
  if (seconds < 60) return "just now";
  return seconds < 7 * 86400 ? `${duration(seconds).split(" ")[0]} ago` : date(time).slice(0, 10);
}

/** Local time, as in the commands. */
export function date(time) {
  const moment = new Date(time * 1000);
  const local = new Date(moment.getTime() - moment.getTimezoneOffset() * 60000);
  return Number.isNaN(local.getTime()) ? "" : local.toISOString().slice(0, 19).replace("T", " ");
}

/** A config as a map from dotted keys to plain values and lists. */
export function flatten(object, prefix = "", into = new Map()) {
  for (const [key, value] of Object.entries(object ?? {})) {
    if (value && typeof value === "object" && !Array.isArray(value) && Object.keys(value).length) {
      flatten(value, `${prefix}${key}.`, into);
    } else {
      into.set(prefix + key, value);
    }
  }
  return into;
}

export function setting(value) {
  if (typeof value === "string" || typeof value === "bigint") return String(value);
  return JSON.stringify(value, (_, item) => (typeof item === "bigint" ? String(item) : item)) ?? "";
}

const TIME_GAPS = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600, 43200];

/** At most about `most` round numbers from `low` to `high`. `unit` is "step", "time" or any. */
export function ticks(low, high, most, unit) {
  const least = (high - low) / most;
  const base = unit === "time" && least > TIME_GAPS.at(-1) ? 86400 : 1;
  const power = base * 10 ** Math.floor(Math.log10(least / base));
  let gap = power * [1, 2, 5, 10, 20].find((factor) => factor * power >= least);
  if (unit === "time" && least > 1 && base === 1) gap = TIME_GAPS.find((one) => one >= least);
  if (unit === "step") gap = Math.max(1, gap);
  const first = Math.ceil(low / gap);
  const length = Math.min(most + 2, Math.floor(high / gap + 1e-9) - first + 1);
  if (length < 2 && most < 8) return ticks(low, high, most + 1, unit); // One gives no scale.
  return length > 0 ? Array.from({ length }, (_, i) => (first + i) * gap) : [low];
}

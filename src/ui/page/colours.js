// The style sheet's colours, for canvases and legends.

import { h } from "./dom.js";

const COLOURS = 10;
const DASHES = [[], [6, 3], [2, 2]];

const inks = new Map();

/** The value of one of the style sheet's colours, such as "faint". */
export function ink(name) {
  const root = document.documentElement;
  const key = `${root.dataset.theme} ${name}`;
  if (!inks.has(key)) inks.set(key, getComputedStyle(root).getPropertyValue(`--${name}`).trim());
  return inks.get(key);
}

export function colourOf(index) {
  return ink(`c${index % COLOURS}`);
}

/** Once the colours are used up, they come again with dashes. */
export function dashOf(index) {
  return DASHES[Math.floor(index / COLOURS) % DASHES.length];
}

export function swatch(index) {
  const style = { "--colour": `var(--c${index % COLOURS})` };
  return h("i.swatch", { style, "data-dashed": dashOf(index).length > 0 });
}

// How a histogram has moved over the steps: bands between its quantiles.

import { get } from "./api.js";
import { h, refill, svg } from "./dom.js";
import { number } from "./format.js";

const SAMPLES = 32;
const BANDS = [
  [0, 1],
  [0.025, 0.975],
  [0.16, 0.84],
  [0.5, 0.5],
];

/** Takes the values of a bin to be evenly spread. */
function quantile({ edges, counts }, share) {
  let left = share * counts.reduce((sum, count) => sum + count, 0);
  for (const [i, count] of counts.entries()) {
    const part = left / count;
    if (count > 0 && part <= 1) return edges[i] * (1 - part) + edges[i + 1] * part;
    left -= count;
  }
  return NaN;
}

export class Spread {
  known = new Map();
  element = h(".spread", { title: "The median, the middle 68% and 95%, and the range, by step" });

  /** Of the histograms from `first` to `last`, with a mark at `chosen`. */
  async show(params, colour, first, last, chosen) {
    // Multiples of a power of two, so that a live run needs few new ones.
    const stride = 2 ** Math.max(0, Math.ceil(Math.log2((last - first) / SAMPLES)));
    const indices = [first];
    for (let i = first - (first % stride) + stride; i < last; i += stride) indices.push(i);
    indices.push(last);
    const load = async (index) => [
      index,
      this.known.get(index) ?? (await get("item", { ...params, index })),
    ];
    this.known = new Map(await Promise.all(indices.map(load)));
    refill(this.element, [indices, chosen], () => this.draw(colour, first, last, chosen));
  }

  draw(colour, first, last, chosen) {
    const filled = [...this.known].filter(([, one]) => one.counts.some(Boolean));
    if (filled.length < 2) return null;
    const low = Math.min(...filled.map(([, one]) => quantile(one, 0)));
    const high = Math.max(...filled.map(([, one]) => quantile(one, 1)));
    const y = (value) => (high / 2 - value / 2) / (high / 2 - low / 2) || 0;
    const edge = (share) => filled.map(([index, one]) => `${index},${y(quantile(one, share))}`);
    const bands = BANDS.map(([from, to]) =>
      svg("polygon", { points: [...edge(from), ...edge(to).reverse()].join(" ") }),
    );
    const frame = {
      viewBox: `${first} 0 ${last - first} 1`,
      preserveAspectRatio: "none",
      role: "img",
      "aria-label": `Over all steps, from ${number(low)} to ${number(high)}`,
      style: { color: colour },
    };
    return [
      svg("svg", frame, bands, svg("path", { d: `M${chosen} 0v1` })),
      h("small", null, h("span", null, number(high, 3)), h("span", null, number(low, 3))),
    ];
  }
}

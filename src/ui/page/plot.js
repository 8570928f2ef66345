// Drawing with Chart.js, in the page's colours.

import "./chart.min.js"; // It defines the global Chart.
import { colourOf, dashOf, ink } from "./colours.js";
import { h, saveAs } from "./dom.js";
import { duration, tick, ticks } from "./format.js";

function logTicks(low, high, most) {
  const first = Math.floor(Math.log10(low));
  const decades = Math.ceil(Math.log10(high)) - first;
  const stride = Math.ceil(decades / most);
  const factors = decades > most / 2 ? [1] : [1, 2, 5];
  const values = [];
  for (let i = 0; i <= decades; i += stride || 1) {
    values.push(...factors.map((factor) => factor * 10 ** (first + i)));
  }
  const inside = values.filter((value) => value >= low && value <= high);
  return inside.length >= 3 ? inside : ticks(low, high, most).filter((value) => value > 0);
}

/** `unit` is "step", "time" or undefined. `label` replaces the usual spelling of a value. */
export function axis({ upright = false, log = false, unit, label, ...more }) {
  const spell = (value, index, all) => {
    const gap = Math.abs(all[index ? index - 1 : Math.min(1, all.length - 1)].value - value);
    if (label) return label(value, 6);
    const tooFine = gap < value / 100;
    if (unit === "time") return tooFine ? `${tick(value, gap)}s` : duration(value);
    return tick(value, log ? Math.min(gap || value, value) : gap || Math.abs(value) || 1);
  };
  return {
    type: log ? "logarithmic" : "linear",
    bounds: "data",
    afterBuildTicks(scale) {
      const most = Math.max(
        2,
        Math.floor(upright ? scale.chart.height / 30 : scale.chart.width / 70),
      );
      const values = log
        ? logTicks(scale.min, scale.max, most)
        : ticks(scale.min, scale.max, most, unit);
      scale.ticks = values.map((value) => ({ value }));
    },
    grid: {
      offset: false,
      color: upright ? ink("grid") : "transparent",
      drawBorder: false,
      tickLength: 6,
    },
    ticks: { color: ink("faint"), callback: spell, maxRotation: 0, font: font(11) },
    ...more,
  };
}

function font(size) {
  return { size, family: ink("font") };
}

/** A canvas with at most one chart. The page does its own legends and pointing. */
export class Plot {
  canvas = h("canvas", { "aria-hidden": true });

  constructor(type, plugins = []) {
    this.type = type;
    this.plugins = plugins;
  }

  draw(datasets, scales, more = {}) {
    const options = {
      animation: false,
      maintainAspectRatio: false,
      parsing: false,
      events: [],
      layout: { padding: { top: 10, right: 8 } },
      plugins: { legend: { display: false }, tooltip: { enabled: false } },
      scales,
      ...more,
    };
    Object.assign(this, { datasets, options: { ...options } });
    if (this.chart) {
      this.chart.data.datasets = datasets;
      this.chart.options = options;
      this.chart.update("none");
    } else {
      const { type, plugins } = this;
      this.chart = new Chart(this.canvas, { type, data: { datasets }, options, plugins });
    }
  }

  /** Bars at each point's x. A series is {colour, points}; `describe` gives a point's tooltip. */
  drawBars(series, x, y, describe) {
    const datasets = series.map(({ colour, points }) => ({
      data: points,
      backgroundColor: `${colourOf(colour)}d0`,
      categoryPercentage: 1,
      barPercentage: 0.86,
      maxBarThickness: 40,
    }));
    const scales = {
      x: axis({ ...x, stacked: true, offset: false }),
      y: axis({ ...y, upright: true, stacked: true, beginAtZero: true, grace: "5%" }),
    };
    const tooltip = {
      displayColors: false,
      bodyFont: font(12),
      callbacks: { title: () => "", label: (item) => describe(item.raw, item.datasetIndex) },
    };
    this.draw(datasets, scales, {
      events: ["mousemove", "mouseout", "touchstart"],
      interaction: { mode: "index", intersect: false },
      plugins: { legend: { display: false }, tooltip },
    });
  }

  /** Saves the chart under a title, with a legend of [colour, label] pairs. */
  save(title, legend) {
    const [width, height, scale, margin, row] = [760, 380, 2, 16, 18];
    const picture = h("canvas");
    picture.width = scale * (width + 2 * margin);
    picture.height = scale * (height + 2 * margin + row * (legend.length + 1.5));
    const pen = picture.getContext("2d");
    pen.fillStyle = ink("surface");
    pen.fillRect(0, 0, picture.width, picture.height);
    pen.scale(scale, scale);
    pen.translate(margin, margin);
    const { type, plugins, datasets, options } = this;
    const copy = new Chart(h("canvas", { width, height }), {
      type,
      plugins,
      data: { datasets: datasets.map((one) => ({ ...one, data: [...one.data] })) },
      options: { ...options, responsive: false, devicePixelRatio: scale },
    });
    pen.drawImage(copy.canvas, 0, row, width, height);
    copy.destroy();
    pen.fillStyle = ink("text");
    pen.textBaseline = "middle";
    pen.font = `600 14px ${ink("font")}`;
    pen.fillText(title, 0, row / 3, width);
    pen.font = `12px ${ink("font")}`;
    legend.forEach(([colour, label], i) => {
      const y = height + row * (i + 2);
      pen.strokeStyle = colourOf(colour);
      pen.lineWidth = 3;
      pen.setLineDash(dashOf(colour));
      pen.stroke(new Path2D(`M0 ${y}h16`));
      pen.fillText(label, 24, y, width - 24);
    });
    picture.toBlob((blob) => saveAs(`${title}.png`, blob));
  }

  close() {
    this.chart?.destroy();
    this.chart = undefined;
  }
}

// One chart: its lines, zooming, pointing and downloads.

import { get, key, oneAtATime, remember, url } from "./api.js";
import { colourOf, dashOf, ink, swatch } from "./colours.js";
import { drawable, nearest, smoothed, toCurve } from "./curve.js";
import { fill, h, iconButton, problem, refill, watchSight } from "./dom.js";
import { bytes, count, date, duration, number } from "./format.js";
import { place } from "./place.js";
import { Plot, axis } from "./plot.js";

const LINES_AT_MOST = 100;
const NAMED_AT_MOST = 8;
const POINTED_AT_MOST = 12;
const DOTTED_UP_TO = 24;
const CROSS_GAP = 9; // Pixels, like the next two.
const SHORTEST_DRAG = 8;
const SHORTEST_UPRIGHT_DRAG = 30;
const ZOOM_MARGIN = 0.1; // Fetched beyond each edge, so that lines reach it.

/** Marks each NaN or infinity with a cross above the chart. */
const oddMarks = {
  id: "oddMarks",
  afterDatasetsDraw({ ctx, chartArea, scales, data }) {
    ctx.save();
    for (const { odd = [], borderColor } of data.datasets) {
      const xs = odd.map((point) => scales.x.getPixelForValue(point.x));
      const inside = [];
      for (const x of xs.filter((one) => one >= chartArea.left - 1 && one <= chartArea.right + 1)) {
        if (!(x - inside.at(-1) < CROSS_GAP)) inside.push(x);
      }
      ctx.strokeStyle = borderColor;
      ctx.lineWidth = 1.5;
      ctx.globalAlpha = 0.18;
      ctx.stroke(new Path2D(inside.map((x) => `M${x} 11V${chartArea.bottom}`).join("")));
      ctx.globalAlpha = 1;
      ctx.stroke(new Path2D(inside.map((x) => `M${x - 3} 2l6 6m0-6l-6 6`).join("")));
    }
    ctx.restore();
  },
};

export class Panel {
  lines = [];
  drawn = [];
  memories = new Map();
  plot = new Plot("line", [oddMarks]);
  tools = h(".tools");
  legend = h(".legend", { onpointerleave: () => this.single() });
  message = h(".message");
  marker = h(".marker", { hidden: true });
  readout = h(".readout", { hidden: true });
  update = oneAtATime(() => this.load());

  /** `id` names it in the address. */
  constructor(id, title, note) {
    Object.assign(this, { id, title });
    this.area = h(
      ".plot.zoomable",
      {
        tabindex: 0,
        role: "img",
        "aria-label": `Chart of ${title}. Plus and minus zoom, arrows pan, zero resets.`,
        onpointerdown: (event) => this.beginDrag(event),
        onpointermove: (event) => this.point(event),
        onpointerup: (event) => this.endDrag(event),
        onpointercancel: () => this.stopPointing(),
        onpointerleave: (event) => event.pointerType === "touch" || this.stopPointing(),
        onblur: () => this.stopPointing(),
        ondblclick: () => this.setZoom(null),
        onkeydown: (event) => this.press(event),
      },
      [this.plot.canvas, this.marker, this.readout, this.message],
    );
    const heading = h("h2.clip", { title }, title, note && h("small", null, note));
    const header = h("header", null, heading, this.tools);
    this.element = h("section.card.chart", { "data-chart": id }, header, this.area, this.legend);
    this.forget = watchSight(this.element, (near) => (this.near = near) && this.update());
  }

  /** A line is {run, series, label, colour}. */
  show(lines, axisName) {
    this.left = Math.max(0, lines.length - LINES_AT_MOST);
    this.lines = lines.slice(0, LINES_AT_MOST);
    this.axis = axisName;
    const zoom = place.get(`zoom:${this.id}`).split("_").map(Number);
    const rises = (low, high) => Number.isFinite(high - low) && low < high;
    this.zoom = rises(zoom[0], zoom[1]) ? zoom.slice(0, rises(zoom[2], zoom[3]) ? 4 : 2) : null;
    this.log = place.get(`log:${this.id}`, place.get("log")) === "1";
    this.wide = place.all("wide").includes(this.id);
    this.element.classList.toggle("wide", this.wide);
    this.showTools();
    if (this.near) this.update();
  }

  origin(line) {
    return this.axis === "wall" ? line.run.started : 0;
  }

  showTools() {
    const lines = this.lines.map((line) => {
      const { run, name, site, by_round } = key(line.run, line.series);
      const [from, to] = this.zoom?.map((x) => x + this.origin(line)) ?? [];
      return { run, name, site: site ?? undefined, by_round, from, to };
    });
    const href = url("csv", { lines: JSON.stringify(lines), axis: this.axis });
    const tool = (text, title, onclick, more) =>
      h("button.plain", { title, onclick, "data-key": text, ...more }, text);
    const save = () =>
      this.plot.chart &&
      this.plot.save(
        this.title,
        this.lines.map((line) => [line.colour, line.label]),
      );
    const widen = () => {
      const others = place.all("wide").filter((id) => id !== this.id);
      place.set({ wide: this.wide ? others : [...others, this.id] });
    };
    refill(this.tools, [href, this.log, this.wide], () => [
      this.zoom &&
        tool("Reset zoom", "Or double-click", () => this.setZoom(null), { class: "lit" }),
      tool("Log", "Log scale (l)", () => this.switchLog(), { "aria-pressed": this.log }),
      tool("PNG", "Save the picture", save),
      h(
        "a.button.plain",
        { href, download: "", title: "Save every point in view", "data-key": "CSV" },
        "CSV",
      ),
      iconButton("widen", "Full width", widen, { "aria-pressed": this.wide, "data-key": "wide" }),
    ]);
  }

  switchLog() {
    const usual = this.log !== (place.get("log") === "1");
    place.set({
      [`log:${this.id}`]: usual ? null : Number(!this.log),
      [`zoom:${this.id}`]: this.zoom?.slice(0, 2).join("_"),
    });
  }

  setZoom(range) {
    const tidy = (value, i) => {
      const span = range[i | 1] - range[i & 2];
      return +value.toPrecision(
        Math.min(17, 4 + Math.max(0, Math.ceil(Math.log10(Math.abs(value) / span)))),
      );
    };
    place.set({ [`zoom:${this.id}`]: range?.map(tidy).join("_") });
  }

  /** Roughly how far a line goes, without reading it. */
  reach({ run, series }) {
    return { step: series.step, wall: series.time - run.started }[this.axis] ?? 1;
  }

  /** A short line has only its `share` of the width, unless the zoom gives it more. */
  async fetchCurve(line, buckets, share) {
    const params = { ...key(line.run, line.series), axis: this.axis };
    const name = JSON.stringify([params.run, params.site, params.by_round]);
    if (!this.memories.has(name)) this.memories.set(name, [remember(), remember()]);
    const [whole, part] = this.memories.get(name);
    const [origin, zoom] = [this.origin(line), this.zoom];
    const ask = (memory, range) =>
      memory([params, range, line.series.count, line.series.time], async () =>
        toCurve(await get("chart", { ...params, ...range }), origin),
      );
    const all = await ask(whole, { buckets: Math.round((buckets * Math.ceil(10 * share)) / 10) });
    if (!zoom || all.exact) return { curve: all, all };
    const margin = ZOOM_MARGIN * (zoom[1] - zoom[0]);
    const range = { buckets, from: origin + zoom[0] - margin, to: origin + zoom[1] + margin };
    return { curve: await ask(part, range), all };
  }

  async load() {
    const { lines } = this;
    const pixels = this.area.clientWidth / (lines.length > 20 ? 3 : 1);
    const buckets = Math.min(2000, Math.ceil(pixels / 100) * 100 || 600);
    const longest = Math.max(...lines.map((line) => this.reach(line)));
    const share = (line) => (this.reach(line) > 0 ? this.reach(line) / longest : 1);
    const answers = await Promise.allSettled(
      lines.map((line) => this.fetchCurve(line, buckets, share(line))),
    );
    if (!this.element.isConnected) return;
    const failure = answers.find((answer) => answer.reason)?.reason.message;
    const loaded = answers.flatMap(({ value }, i) => (value ? [{ ...lines[i], ...value }] : []));
    const weight = Math.min(0.99, Math.max(0, Number(place.get("smooth")) || 0));
    const facts = JSON.stringify([
      this.zoom,
      this.log,
      weight,
      ink("text"),
      lines.map((line) => line.colour),
      failure,
    ]);
    if (facts === this.facts && loaded.every((line, i) => line.curve === this.drawn[i]?.curve))
      return;
    this.facts = facts;
    this.drawn = loaded;
    this.weight = weight;
    this.draw();
    const placed = loaded.some((line) => line.all.raw.length);
    fill(this.message, !failure && !placed && `No ${this.axis} time was recorded for this.`);
    this.showLegend(failure);
  }

  /** Dims all lines but the one with this label, or none. */
  single(label) {
    this.singled = label;
    if (this.drawn.length > 1) this.draw();
  }

  draw() {
    const { zoom, log, drawn, weight, singled } = this;
    const datasets = drawn.flatMap((line) => {
      const { curve, colour } = line;
      const dim = singled !== undefined && singled !== line.label;
      const plain = curve.dense ? curve.means : curve.raw;
      line.points = weight > 0 ? smoothed(plain, weight) : plain;
      const data = drawable(line.points, log);
      const alone = (i) => !(data[i - 1]?.y > -Infinity) && !(data[i + 1]?.y > -Infinity);
      const dotted = weight === 0 && data.length <= DOTTED_UP_TO && drawn.length <= NAMED_AT_MOST;
      const style = {
        borderJoinStyle: "round",
        pointRadius: 0,
        pointBorderWidth: 0,
        clip: zoom ? 0 : 4,
      };
      const main = {
        ...style,
        data,
        odd: curve.odd,
        borderColor: colourOf(colour) + (dim ? "28" : ""),
        backgroundColor: colourOf(colour) + (dim ? "28" : ""),
        borderDash: dashOf(colour),
        borderWidth: drawn.length > 20 ? 1 : 1.75,
        pointRadius: dotted
          ? 2.25
          : data.some((point, i) => alone(i) && point.y > -Infinity)
            ? data.map((_, i) => 2 * alone(i))
            : 0,
      };
      if (!curve.dense && weight === 0) return [main];
      const borderColor = colourOf(colour) + (dim ? "00" : drawn.length > 3 ? "38" : "48");
      return [
        main,
        { ...style, data: drawable(curve.raw, log), borderColor, borderWidth: 1, order: 1 },
      ];
    });
    const ends = drawn.flatMap(({ all }) => [all.from, all.to]).filter(Number.isFinite);
    this.extent = ends.length ? [Math.min(...ends), Math.max(...ends)] : [0, 1];
    if (this.extent[0] === this.extent[1]) this.extent = [this.extent[0] - 1, this.extent[0] + 1];
    const [min, max] = zoom ?? this.extent;
    const x = axis({ unit: this.axis === "step" ? "step" : "time", min, max });
    const [low, high] =
      zoom?.length === 4 && (!log || zoom[2] > 0)
        ? zoom.slice(2)
        : heights(datasets, min, max, log);
    this.plot.draw(datasets, {
      x,
      y: axis({
        upright: true,
        log,
        label: this.title.endsWith("_bytes") && bytes,
        min: low,
        max: high,
      }),
    });
    this.element.dataset.drawn = drawn.length;
  }

  showLegend(failure) {
    const pointing = (label) => ({ onpointerenter: () => this.single(label) });
    const entry = ({ colour, label, series }) =>
      h("span", { title: `${label}: ${series.value} at step ${series.step}`, ...pointing(label) }, [
        swatch(colour),
        h(
          "span.clip",
          null,
          this.drawn.length > 1 || series.site
            ? label
            : `${series.by_round ? "round" : "step"} ${count(series.step)}`,
        ),
        h("b", null, number(series.value)),
      ]);
    const more = this.drawn.length - NAMED_AT_MOST;
    const odd = this.drawn.reduce((sum, line) => sum + line.all.oddCount, 0);
    const below =
      this.log && this.drawn.some((line) => line.curve.raw.some((point) => point.y <= 0));
    fill(this.legend, [
      this.drawn.slice(0, NAMED_AT_MOST).map(entry),
      more > 0 && h("span", null, `and ${more} more`),
      this.left > 0 && h("span.odd", null, `${count(this.left)} further lines are not drawn`),
      odd > 0 && h("span.odd", null, `× ${count(odd)} NaN or infinite`),
      below && h("span.odd", null, "values of 0 or less are hidden"),
      failure && problem(failure),
    ]);
  }

  /** The pointer's place, kept inside the chart's frame. */
  locate(event) {
    const box = this.area.getBoundingClientRect();
    const { left, right, top, bottom } = this.plot.chart.chartArea;
    const x = Math.min(right, Math.max(left, event.clientX - box.left));
    return { x, y: Math.min(bottom, Math.max(top, event.clientY - box.top)) };
  }

  beginDrag(event) {
    if (!this.plot.chart || event.button !== 0) return;
    this.anchor = this.locate(event);
    this.area.setPointerCapture(event.pointerId);
    this.point(event);
  }

  /** The rectangle from the anchor, which has the chart's height unless the drag has its own. */
  dragged(at) {
    const { anchor } = this;
    if (!anchor || Math.abs(at.x - anchor.x) < SHORTEST_DRAG) return null;
    const { top, bottom } = this.plot.chart.chartArea;
    const upright = Math.abs(at.y - anchor.y) >= SHORTEST_UPRIGHT_DRAG;
    const rising = (a, b) => a - b;
    return {
      upright,
      x: [anchor.x, at.x].sort(rising),
      y: upright ? [anchor.y, at.y].sort(rising) : [top, bottom],
    };
  }

  endDrag(event) {
    const box = this.plot.chart && this.dragged(this.locate(event));
    this.anchor = null;
    if (!box) return;
    const { x, y } = this.plot.chart.scales;
    const upright = box.upright ? box.y.reverse().map((pixel) => y.getValueForPixel(pixel)) : [];
    this.stopPointing();
    this.setZoom([...box.x.map((pixel) => x.getValueForPixel(pixel)), ...upright]);
  }

  stopPointing() {
    this.anchor = null;
    this.marker.hidden = this.readout.hidden = true;
  }

  mark([left, right], [top, bottom]) {
    const sides = { left, top, width: right - left, height: bottom - top };
    for (const [side, pixels] of Object.entries(sides)) this.marker.style[side] = `${pixels}px`;
    this.marker.hidden = false;
  }

  point(event) {
    const { chart } = this.plot;
    if (!chart) return;
    const at = this.locate(event);
    const box = this.dragged(at);
    const x = chart.scales.x.getValueForPixel(at.x);
    const y = chart.scales.y.getValueForPixel(at.y);
    const hits = this.drawn
      .filter((line) => line.points.length)
      .map((line) => ({ line, ...nearest(line.points, x) }));
    this.readout.hidden = Boolean(box) || hits.length === 0;
    if (this.readout.hidden) return void (box && this.mark(box.x, box.y));
    const closest = hits.reduce((a, b) => (Math.abs(b.x - x) < Math.abs(a.x - x) ? b : a));
    const pixel = chart.scales.x.getPixelForValue(closest.x);
    const inside = pixel >= chart.chartArea.left && pixel <= chart.chartArea.right ? pixel : at.x;
    this.mark([inside, inside], [chart.chartArea.top, chart.chartArea.bottom]);
    const shown = hits
      .sort((a, b) => Math.abs(a.y - y) - Math.abs(b.y - y))
      .slice(0, POINTED_AT_MOST)
      .sort((a, b) => b.y - a.y);
    fill(
      this.readout,
      h("header", null, this.spell(closest)),
      shown.map((hit) => this.readLine(hit, closest)),
    );
    const { offsetWidth } = this.readout;
    const left = at.x > chart.width / 2 ? at.x - offsetWidth - 14 : at.x + 14;
    this.readout.style.left = `${Math.max(0, Math.min(left, chart.width - offsetWidth))}px`;
  }

  spell({ x, line }, brief = false) {
    if (this.axis === "step")
      return `${line.series.by_round ? "round" : "step"} ${count(Math.round(x))}`;
    return duration(x) + (this.axis === "wall" && !brief ? ` · ${date(x + line.run.started)}` : "");
  }

  readLine(hit, closest) {
    const { line, y, value = y, low, high } = hit;
    const { min, max } = this.plot.chart.scales.x;
    const notes = [
      hit.count > 1
        ? `${number(low)} to ${number(high)}`
        : Number.isFinite(y) && value !== y && `raw ${number(value)}`,
      Math.abs(hit.x - closest.x) > (max - min) / 50 && `at ${this.spell(hit, true)}`,
    ];
    const text = number(Number.isNaN(y) ? value : y, 6);
    return [
      swatch(line.colour),
      h("span.clip", null, line.label),
      h("b", null, text),
      h("small", null, notes.filter(Boolean).join(", ")),
    ];
  }

  press(event) {
    if (!this.extent || event.ctrlKey || event.metaKey || event.altKey) return;
    const [from, to] = this.zoom ?? this.extent;
    const moves = {
      "+": [1, -1],
      "=": [1, -1],
      "-": [-2, 2],
      ArrowLeft: [-1, -1],
      ArrowRight: [1, 1],
    };
    if (Object.hasOwn(moves, event.key)) {
      const range = moves[event.key].map(
        (quarters, i) => [from, to][i] + (quarters * (to - from)) / 4,
      );
      this.setZoom(range[0] <= this.extent[0] && range[1] >= this.extent[1] ? null : range);
    } else if (event.key === "0") {
      this.setZoom(null);
    } else if (event.key === "l") {
      this.switchLog();
    } else {
      return;
    }
    event.preventDefault();
  }

  close() {
    this.forget();
    this.plot.close();
  }
}

/** The range of what lies between `from` and `to`, or next to them, with some air. */
function heights(datasets, from, to, log) {
  let [low, high] = [Infinity, -Infinity];
  for (const { data } of datasets) {
    data.forEach(({ x, y }, i) => {
      if ((data[i + 1]?.x ?? x) < from || (data[i - 1]?.x ?? x) > to || Number.isNaN(y)) return;
      [low, high] = [Math.min(low, y), Math.max(high, y)];
    });
  }
  if (low > high) return log ? [1, 10] : [0, 1];
  if (log) {
    const factor = high > low ? high ** 0.04 / low ** 0.04 : 2;
    return [low / factor || low, Math.min(high * factor, Number.MAX_VALUE)];
  }
  const air = (high - low) * 0.04 || Math.abs(high) * 0.1 || 1;
  return [low >= 0 ? Math.max(0, low - air) : low - air, high + air];
}

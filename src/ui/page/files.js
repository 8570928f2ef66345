// A run's models and artifacts.

import { ask, key, url } from "./api.js";
import { card, empty, fill, h, icon, problem, refill, table } from "./dom.js";
import { byName, bytes, date } from "./format.js";
import { place } from "./place.js";

const MODELS = {
  "best.safetensors": "The best model",
  "model.safetensors": "The last committed model",
};

function download(href, name) {
  return h(
    "td.number",
    null,
    h(
      "a.button",
      { href, download: "", "aria-label": `Download ${name}` },
      icon("download"),
      "Download",
    ),
  );
}

function nameOf({ site, name }) {
  return site ? `${site}: ${name}` : name;
}

async function preview(params, series) {
  const response = await ask("preview", params);
  const type = response.headers.get("Content-Type");
  if (type.startsWith("image/")) {
    response.body.cancel();
    return h(
      ".picture",
      null,
      h("img", { src: url("preview", { ...params, time: series.time }), alt: series.name }),
    );
  }
  if (!type.startsWith("text/"))
    return empty("No preview", "This is neither text nor a PNG, JPEG or GIF image.");
  const body = await response.arrayBuffer();
  const cut =
    body.byteLength < series.value &&
    h("p.faint.hint", null, `These are the first ${bytes(body.byteLength)}.`);
  return [h("pre", { tabindex: 0 }, new TextDecoder().decode(body)), cut];
}

export class Files {
  list = h(".stack");
  viewer = h();
  element = h("div", null, this.list, this.viewer);

  async show([run]) {
    const { series, models } = await run.contents();
    const artifacts = series
      .filter((one) => one.kind === "artifact")
      .sort((a, b) => byName(nameOf(a), nameOf(b)));
    const open = artifacts.find((one) => nameOf(one) === place.get("file"));
    const modelRow = ({ name, size }) =>
      h(
        "tr",
        null,
        h("td", null, name),
        h("td.faint", null, MODELS[name]),
        h("td.number", null, bytes(size)),
        download(url("model", { run: run.id, name }), name),
      );
    const artifactRow = (one) =>
      h(one === open ? "tr.selected" : "tr", null, [
        h(
          "td.prose",
          null,
          h(
            "a",
            {
              href: place.with({ file: one === open ? null : nameOf(one) }),
              "data-key": nameOf(one),
            },
            nameOf(one),
          ),
        ),
        h("td.faint", null, date(one.time)),
        h("td.number", null, bytes(one.value)),
        download(url("artifact", key(run, one)), one.name),
      ]);
    const headings = (second) => [
      h("th", null, "File"),
      h("th", null, second),
      h("th.number", null, "Size"),
      h("td"),
    ];
    refill(this.list, [models, artifacts, open], () => [
      models.length > 0 && card("Models", null, table(headings("Holds"), models.map(modelRow))),
      artifacts.length > 0 &&
        card(
          "Artifacts",
          null,
          h(".capped", null, table(headings("Saved"), artifacts.map(artifactRow))),
        ),
      !models.length &&
        !artifacts.length &&
        empty(
          "No files yet",
          "What run.save(path) keeps appears here, as do a federation's last and best models.",
        ),
    ]);
    const facts = JSON.stringify(open);
    if (facts === this.facts) return;
    this.facts = facts;
    const body =
      open && (await preview(key(run, open), open).catch((error) => problem(error.message)));
    fill(this.viewer, open && card(nameOf(open), null, h(".exhibit.preview", null, body)));
  }
}

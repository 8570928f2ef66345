// Building the page. Text only ever becomes text nodes and attribute values, never markup.

const SVG = "http://www.w3.org/2000/svg";

function dress(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (name.startsWith("on")) {
      element.addEventListener(name.slice(2), value);
    } else if (name === "style") {
      for (const [key, text] of Object.entries(value)) element.style.setProperty(key, text);
    } else if (name.startsWith("aria-") || (value !== false && value != null)) {
      element.setAttribute(name, value === true && !name.startsWith("aria-") ? "" : value);
    }
  }
  return fill(element, children);
}

/** h("a.quiet", {href}, "text", ...). Children that are false, null or "" are left out. */
export function h(spec = "div", attributes = null, ...children) {
  const [tag, ...classes] = spec.split(".");
  const element = dress(document.createElement(tag || "div"), attributes, children);
  if (classes.length) element.classList.add(...classes);
  return element;
}

export function svg(tag, attributes, ...children) {
  return dress(document.createElementNS(SVG, tag), attributes, children);
}

export function fill(element, ...children) {
  const fragment = document.createDocumentFragment();
  for (const child of children.flat(Infinity)) {
    if (child !== false && child != null && child !== "") fragment.append(child);
  }
  element.replaceChildren(fragment);
  return element;
}

const shown = new WeakMap();

/** Refills `element` only if `facts` have changed, so that polling disturbs no selection. The focus
 * returns to the element with the same data-key. */
export function refill(element, facts, render) {
  const text = JSON.stringify(facts);
  if (shown.get(element) === text) return;
  shown.set(element, text);
  const key = element.contains(document.activeElement) && document.activeElement.dataset.key;
  fill(element, render());
  if (key) element.querySelector(`[data-key="${CSS.escape(key)}"]`)?.focus({ preventScroll: true });
}

/** Makes these the children, and moves none that is in its place. */
export function arrange(parent, children) {
  const wanted = new Set(children);
  for (const child of [...parent.children]) if (!wanted.has(child)) child.remove();
  children.forEach((child, i) => {
    if (parent.children[i] !== child) parent.insertBefore(child, parent.children[i] ?? null);
  });
}

const ICONS = {
  search: "M7 2.5a4.5 4.5 0 1 0 0 9 4.5 4.5 0 0 0 0-9M10.5 10.5l3.5 3.5",
  theme: "M8 2a6 6 0 1 0 0 12A6 6 0 0 0 8 2v12M8 5h4.5M8 8h6M8 11h4.5",
  keys: "M1.5 4h13v8h-13zM4 6.75h.1M6.6 6.75h.1M9.3 6.75h.1M12 6.75h.1M5 9.5h6",
  download: "M8 2.5v8M4.5 7l3.5 3.5L11.5 7M3 13.5h10",
  widen: "M9.5 2.5h4v4M13.5 2.5l-4 4M6.5 13.5h-4v-4M2.5 13.5l4-4",
  left: "M10 3.5L5.5 8l4.5 4.5",
  right: "M6 3.5L10.5 8 6 12.5",
};

export function icon(name) {
  const path = svg("path", { d: ICONS[name] });
  return svg("svg", { class: "icon", viewBox: "0 0 16 16", "aria-hidden": true }, path);
}

export function iconButton(name, label, onclick, more = {}) {
  return h("button.plain", { title: label, "aria-label": label, onclick, ...more }, icon(name));
}

export function searchBox(label, value, oninput) {
  const input = h("input", {
    type: "search",
    placeholder: label,
    "aria-label": label,
    spellcheck: "false",
    value,
    oninput: () => oninput(input.value),
  });
  return h("label.search", null, icon("search"), input);
}

/** `choices` are [value, label] pairs. */
export function segments(label, choices, current, choose) {
  const buttons = choices.map(([value, text]) => {
    const attributes = { "aria-pressed": value === current, "data-key": `${label} ${value}` };
    return h("button", { ...attributes, onclick: () => choose(value) }, text);
  });
  return h(".segments", { role: "group", "aria-label": label }, buttons);
}

export function menu(label, choices, current, choose) {
  const options = choices.map(([value, text]) =>
    h("option", { value, selected: value === current }, text),
  );
  const onchange = (event) => choose(event.target.value);
  return h("select", { "aria-label": label, "data-key": label, onchange }, options);
}

export function toggle(label, on, choose) {
  const onclick = () => choose(!on);
  return h("button", { "aria-pressed": on, "data-key": label, onclick }, label);
}

export function card(title, tools, ...body) {
  return h("section.card", null, h("header", null, h("h2", null, title), tools), body);
}

export function empty(title, ...advice) {
  return h(".empty", null, h("h2", null, title), advice.map(paragraph));
}

function paragraph(part) {
  return part instanceof Node ? part : h("p", null, part);
}

/** A message of Roundel's, which puts commands between backticks. */
export function message(text) {
  const parts = text.split("`");
  return parts.length % 2 ? parts.map((part, i) => (i % 2 ? h("code", null, part) : part)) : text;
}

export function problem(text) {
  return h(".notice.bad", { role: "alert" }, message(text));
}

export function badge(state, label = state) {
  return h("span.badge", { "data-state": state }, label);
}

export function table(headings, rows) {
  const head = h("thead", null, h("tr", null, headings));
  return h(".scroller", { tabindex: 0 }, h("table", null, head, h("tbody", null, rows)));
}

export function saveAs(name, blob) {
  const href = URL.createObjectURL(blob);
  h("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60000);
}

const waiting = new WeakMap();
const observer = new IntersectionObserver(
  (entries) => entries.forEach((entry) => waiting.get(entry.target)(entry.isIntersecting)),
  { rootMargin: "300px" },
);

/** Tells `notify` whenever the element comes near the screen or leaves it, until it is forgotten. */
export function watchSight(element, notify) {
  waiting.set(element, notify);
  observer.observe(element);
  return () => observer.unobserve(element);
}

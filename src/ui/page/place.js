// All that makes a view is in the address, after "#", so that a link brings it back.

const SAVE_MS = 150; // Browsers limit how often a page may rewrite its address.

let timer;

export const place = {
  view: "runs",
  params: new URLSearchParams(),
  onchange() {},

  read() {
    clearTimeout(timer);
    const [, view, query] = location.hash.match(/^#?\/?([^?]*)\??(.*)$/s);
    this.view = view || "runs";
    this.params = new URLSearchParams(query);
  },

  get(name, usual = "") {
    return this.params.get(name) ?? usual;
  },

  all(name) {
    return this.params.getAll(name);
  },

  /** Changes the view that is shown, without a new entry in the history. */
  set(changes, { soon = false } = {}) {
    this.params = changed(this.params, changes);
    clearTimeout(timer);
    const save = () => history.replaceState(null, "", address(this.view, this.params));
    if (soon) timer = setTimeout(save, SAVE_MS);
    else save();
    this.onchange();
  },

  /** The address of this view with some changes. */
  with(changes) {
    return address(this.view, changed(this.params, changes));
  },
};

/** A value is a string or number, a list of them, or "" or null for none. */
export function changed(params, changes) {
  const result = new URLSearchParams(params);
  for (const [name, value] of Object.entries(changes)) {
    result.delete(name);
    for (const one of [value].flat()) if (one !== "" && one != null) result.append(name, one);
  }
  return result;
}

function address(view, params) {
  const query = params.toString().replaceAll("%2F", "/").replaceAll("%3A", ":");
  return `#/${view}${query && "?"}${query}`;
}

export function link(view, params = {}) {
  return address(view, changed("", params));
}

// The controls that narrow a view to some rollouts. Each is a parameter of the URL.

import { h, redraw } from "./dom.js";
import { OUTCOMES, whole } from "./format.js";
import { changed, go } from "./route.js";

const TITLES = {
  outcome: "Outcome",
  config: "Config",
  dataset: "Dataset",
  stop: "Stop reason",
  cause: "Error",
  flag: "Flag",
  age: "Rerun",
};
const MARKS = ["cause", "flag", "age"];
const AGES = { old: "Old result", new: "Current" };
const LABELS = { outcome: (value) => OUTCOMES[value]?.name, age: (value) => AGES[value] };

/** A list that sets the parameter `name`. `options` are pairs of a value and its label. */
export function selector(name, title, chosen, options) {
  const onchange = ({ target }) => go(changed({ [name]: target.value, page: null }));
  return h(
    "select",
    { "aria-label": title, "data-key": name, class: chosen && "chosen", onchange },
    options.map(([value, label]) => h("option", { value, selected: value === chosen }, label)),
  );
}

export const facets = (counts, params) =>
  Object.entries(counts).map(([name, own]) => facet(name, own, params[name]));

function facet(name, counts, chosen) {
  const entries = Object.entries({ ...(chosen && { [chosen]: 0 }), ...counts });
  // A mark tells rollouts apart even if there is only one kind of it.
  if (!chosen && entries.length < (MARKS.includes(name) ? 1 : 2)) return null;
  const title = TITLES[name] ?? name;
  const options = entries
    .sort(([a], [b]) => a.localeCompare(b, "en", { numeric: true }))
    .map(([value, n]) => [value, `${LABELS[name]?.(value) ?? value} (${whole(n)})`]);
  return selector(name, title, chosen, [["", `${title}: any`], ...options]);
}

/** Holds controls, and leaves a list alone while the user is choosing from it. */
export class Controls {
  element = h(".filters");
  #params;

  draw(params, ...controls) {
    const isChoosing = this.element.querySelector("select:focus") && params === this.#params;
    this.#params = params;
    if (!isChoosing) redraw(this.element, controls);
  }
}

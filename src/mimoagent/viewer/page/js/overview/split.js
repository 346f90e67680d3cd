// A run's figures for each value of a field of its rows, such as a difficulty.

import { Feed } from "../api.js";
import { h, redraw } from "../dom.js";
import { Controls, selector } from "../filters.js";
import { link } from "../route.js";
import { sideTable } from "./comparisons.js";

export class Split {
  #controls = new Controls();
  #table = h("div");
  element = h(
    "section.card.split",
    { hidden: true },
    h(".toolbar", h("h2", "Split by"), this.#controls.element),
    this.#table,
  );
  #feed = new Feed(
    "split",
    (data) => this.#draw(data),
    () => (this.element.hidden = true), // The overview says what is wrong.
  );
  #params;

  update({ run, by }) {
    this.#params = { run, by };
    this.#feed.ask(this.#params);
  }

  stop() {
    this.#feed.stop();
  }

  #draw({ run, fields, sides }) {
    const { by } = this.#params;
    const options = [["", "Choose a field"], ...fields.map((name) => [name, name])];
    const href = (value) => link("table", { run, [by]: value });
    const unknown = by && h("p.muted", `This run cannot be split by ${by}.`);
    this.element.hidden = !fields.length && !by;
    this.#controls.draw(this.#params, selector("by", "Split by", by, options));
    redraw(this.#table, sides.length ? sideTable(sides, href) : unknown);
  }
}

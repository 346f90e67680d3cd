// A row per task, a square per rollout.

import { Feed } from "../api.js";
import { h, redraw } from "../dom.js";
import { OUTCOMES, count } from "../format.js";
import { OUTDATED, cell, choices, isPartial, legend, pageKeys, pager, stepFocus } from "../parts.js";
import { link } from "../route.js";
import { GROUPS } from "./figures.js";

const CELL_PIXELS = 18;
const NUMBER_PIXELS = 38;
const GAP_PIXELS = 3;
const MOST_NAME_CHARS = 40;

export class Grid {
  element = h("section.card", { hidden: true });
  #feed = new Feed(
    "grid",
    (data) => this.#draw(data),
    (message) => this.#fail(message),
  );
  #params;
  #reveal = false;

  keys = {
    j: () => stepFocus(this.element.querySelectorAll(".task .cells"), 1),
    k: () => stepFocus(this.element.querySelectorAll(".task .cells"), -1),
    l: () => stepFocus(this.element.querySelectorAll(".cell"), 1),
    h: () => stepFocus(this.element.querySelectorAll(".cell"), -1),
    ...pageKeys(this.element),
  };

  update({ run, kind, order, page }) {
    this.#reveal = Boolean(
      this.#params && ((kind && kind !== this.#params.kind) || (page && page !== this.#params.page)),
    );
    this.#params = { run, kind, order, page };
    this.#feed.ask(this.#params);
  }

  stop() {
    this.#feed.stop();
  }

  #fail(message) {
    this.element.hidden = !this.#params.page; // anything else is wrong with the whole overview, which says so
    redraw(this.element, h("p.notice.error", message));
  }

  #draw(data) {
    const { kind, order } = this.#params;
    const rollouts = data.tasks.flatMap((task) => task.columns.flat());
    const outcomes = Object.keys(OUTCOMES).filter((outcome) =>
      rollouts.some((rollout) => rollout.outcome === outcome),
    );
    const toolbar = h(
      ".toolbar",
      h("h2", count(data.total, "task")),
      choices("kind", kind, { "": "All", ...GROUPS }, { page: null }),
      choices(
        "order",
        order,
        { "": "By name", hardest: "Hardest first", easiest: "Easiest first" },
        { page: null },
      ),
      legend([
        ...outcomes.map((outcome) => [outcome, OUTCOMES[outcome].name]),
        ...(rollouts.some((rollout) => rollout.outdated) ? [["outdated", OUTDATED]] : []),
      ]),
    );
    const key =
      data.columns.length > 1 && h("p.muted", `Each row, from the left: ${data.columns.join(", ")}.`);
    this.element.hidden = !data.total && !kind;
    redraw(
      this.element,
      toolbar,
      key,
      data.total ? rows(data) : h("p.muted", "No task is of this kind."),
      pager(data, data.tasks.length),
    );
    if (this.#reveal) this.element.scrollIntoView();
    this.#reveal = false;
  }
}

function rows({ tasks, columns }) {
  const cellPixels = tasks.some((task) => task.columns.flat().some(isPartial)) ? NUMBER_PIXELS : CELL_PIXELS;
  const widths = columns.map(
    (_, at) => Math.max(1, ...tasks.map((task) => task.columns[at].length)) * (cellPixels + GAP_PIXELS),
  );
  const nameChars = Math.min(MOST_NAME_CHARS, Math.max(...tasks.map(({ task }) => task.length)));
  const row = ({ task, columns: groups }) =>
    h(
      ".task",
      h("a.name", { href: link("table", { task }), title: task }, task),
      h(
        ".cells",
        groups.map((group, at) =>
          h(
            ".group",
            { style: { width: `${widths[at]}px` } },
            group.map((rollout) => cell(rollout)),
          ),
        ),
      ),
    );
  const cellsWidth = widths.reduce((total, width) => total + width + 14, 0);
  const style = { "column-width": `calc(${nameChars}ch + ${cellsWidth}px)`, "--cell": `${cellPixels}px` };
  return h(".tasks", { style }, tasks.map(row));
}

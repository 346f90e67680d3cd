// Every rollout as a row. The server sorts, filters and pages them.

import { Feed } from "./api.js";
import { fill, h, redraw } from "./dom.js";
import { Controls, facets } from "./filters.js";
import { compact, count, duration, hasResult, reward, whole } from "./format.js";
import {
  badge,
  empty,
  failure,
  loading,
  nameOf,
  outdatedMark,
  pageKeys,
  pager,
  rolloutLink,
  searchBox,
  setUnlessTyping,
  stepFocus,
} from "./parts.js";
import { changed, link, replace } from "./route.js";

const OTHER_FILTERS = ["task", "reward", "steps", "tokens", "seconds", "between"];
const COLUMNS = [
  {
    sort: "task",
    title: "Rollout",
    draw: name,
  },
  { sort: "run", title: "Run", draw: (row) => row.run, when: (data) => data.runs > 1 },
  {
    sort: "config",
    title: "Config",
    draw: (row) => row.config,
    when: (data) => Object.keys(data.facets.config).length > 1,
  },
  { sort: "outcome", title: "Outcome", draw: (row) => [badge({ outcome: row.outcome }), outdatedMark(row)] },
  { sort: "reward", title: "Reward", numeric: true, draw: (row) => reward(row.reward) },
  { sort: "steps", title: "Steps", numeric: true, draw: (row) => whole(row.steps) },
  { sort: "tokens", title: "Tokens", numeric: true, draw: (row) => compact(row.tokens) },
  { sort: "seconds", title: "Time", numeric: true, draw: (row) => duration(row.seconds) },
  { sort: "stop", title: "Ended by", draw: ending },
];

/** Where the search found its text in the conversation, the link leads to that step. */
function name(row, { q }) {
  const { hit } = row;
  const label = h("a.name", { href: rolloutLink(row, hit && { at: hit.item, find: q.trim() }) }, nameOf(row));
  if (!hit) return label;
  const [before, match, after] = hit.excerpt;
  const place = [hit.segment !== "main" && `${hit.segment}, `, hit.step ? `Step ${hit.step}` : "Prompt"];
  const more = hit.lines > 1 && ` and ${count(hit.lines - 1, "more line")}`;
  return [label, h("p.hit", h("span.muted", place, more, ": "), h("code", before, h("mark", match), after))];
}

function ending(row) {
  const reason = row.error
    ? h("span.cause", { "data-tip": row.error }, row.cause)
    : h("span", { class: row.stop === "finished" && "muted" }, row.stop ?? (hasResult(row) && row.status));
  return [reason, row.flags.map((flag) => h("span.chip.flag", flag))];
}

export class Table {
  #search = searchBox("Search names and conversations", (q) => replace(changed({ q, page: null })));
  #controls = new Controls();
  #found = h("span.found");
  #body = h(".stack", loading());
  #feed = new Feed(
    "table",
    (data) => this.#draw(data),
    (message) => fill(this.#body, failure(message)),
  );
  #params;

  constructor(root) {
    fill(root, h(".page", h(".toolbar", this.#search, this.#controls.element, this.#found), this.#body));
    const move = (by) => () => stepFocus(root.querySelectorAll("tbody tr"), by);
    this.keys = { j: move(1), k: move(-1), "/": () => this.#search.focus(), ...pageKeys(root) };
  }

  update(params) {
    if (params.page !== this.#params?.page) this.#body.closest("main").scrollTop = 0;
    if (params.q && params.q !== this.#params?.q) fill(this.#found, "Searching…");
    this.#params = params;
    setUnlessTyping(this.#search, params.q);
    this.#feed.ask(params);
  }

  stop() {
    this.#feed.stop();
  }

  #draw(data) {
    const params = this.#params;
    const clear = () =>
      h("a", { href: link("table", { run: params.run, sort: params.sort }) }, "Clear the filters");
    const isFiltered = ["q", ...Object.keys(data.facets), ...OTHER_FILTERS].some((name) => params[name]);
    this.#controls.draw(
      params,
      facets(data.facets, params),
      OTHER_FILTERS.filter((name) => params[name]).map((name) => removable(name, params)),
      isFiltered && clear(),
    );
    fill(this.#found, isFiltered && `${whole(data.total)} of `, count(data.all, "rollout"));
    const unsearched =
      data.unsearched > 0 &&
      h(
        "p.notice",
        `The conversations of ${count(data.unsearched, "rollout")} could not be read, and were not searched.`,
      );
    if (data.total) redraw(this.#body, unsearched, rows(data, params), pager(data, data.rows.length));
    else if (data.all) fill(this.#body, unsearched, empty("No rollout matches", clear()));
    else fill(this.#body, empty("No rollouts yet", "They appear here as they start."));
  }
}

function removable(name, { [name]: value, x }) {
  const measure = name === "between" ? x : name;
  const text =
    name === "task" ? value : `${measure} ${value.replace(/\.\.$/, " or more").replace("..", " to under ")}`;
  return h(
    "a.chip.chosen",
    { href: changed({ [name]: null, page: null }), "data-tip": "Remove this filter" },
    text,
    " ✕",
  );
}

function rows(data, params) {
  const sort = params.sort ?? "task";
  const columns = COLUMNS.filter((column) => column.when?.(data) ?? true);
  const onclick = ({ target, currentTarget }) => {
    if (target.closest("a") || String(getSelection())) return;
    const name = currentTarget.querySelector("a.name");
    name.focus({ preventScroll: true });
    name.click();
  };
  const line = (row) =>
    h(
      "tr",
      { onclick },
      columns.map((column) =>
        h("td", { class: column.numeric && "number", "data-title": column.title }, column.draw(row, params)),
      ),
    );
  const headings = h(
    "tr",
    columns.map((column) => heading(column, sort)),
  );
  return h(".card.flush", h("table.rows.rollouts", h("thead", headings), h("tbody", data.rows.map(line))));
}

function heading(column, sort) {
  const [up, down] = [column.sort, `-${column.sort}`];
  const next = sort === up ? down : sort === down ? up : column.numeric ? down : up;
  const direction = sort === up ? "ascending" : sort === down && "descending";
  const control = h(
    "a",
    { href: changed({ sort: next, page: null }), "data-key": column.sort },
    column.title,
  );
  return h("th", { class: column.numeric && "number", "aria-sort": direction }, control);
}

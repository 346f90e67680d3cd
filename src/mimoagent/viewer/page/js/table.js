// Every rollout as a row. The server sorts, filters and pages them.

import { Feed } from "./api.js";
import { fill, h, redraw } from "./dom.js";
import { OUTCOMES, compact, count, duration, hasResult, reward, whole } from "./format.js";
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
import { changed, go, link, replace } from "./route.js";

const FACETS = { outcome: "Outcome", config: "Config", stop: "Stop reason", cause: "Error", flag: "Flag" };
const OTHER_FILTERS = ["task", "reward", "steps", "tokens", "seconds"];
const COLUMNS = [
  {
    sort: "task",
    title: "Rollout",
    draw: (row) => h("a.name", { href: rolloutLink(row) }, nameOf(row)),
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

function ending(row) {
  const reason = row.error
    ? h("span.cause", { "data-tip": row.error }, row.cause)
    : h("span", { class: row.stop === "finished" && "muted" }, row.stop ?? (hasResult(row) && row.status));
  return [reason, row.flags.map((flag) => h("span.chip.flag", flag))];
}

export class Table {
  #search = searchBox("Search ids, errors and flags", (q) => replace(changed({ q, page: null })));
  #filters = h(".filters");
  #body = h("div", loading());
  #feed = new Feed(
    "table",
    (data) => this.#draw(data),
    (message) => fill(this.#body, failure(message)),
  );
  #params;
  #drawn;

  constructor(root) {
    fill(root, h(".page", h(".toolbar", this.#search, this.#filters), this.#body));
    const move = (by) => () => stepFocus(root.querySelectorAll("tbody tr"), by);
    this.keys = { j: move(1), k: move(-1), "/": () => this.#search.focus(), ...pageKeys(root) };
  }

  update(params) {
    if (params.page !== this.#params?.page) this.#body.closest("main").scrollTop = 0;
    this.#params = params;
    setUnlessTyping(this.#search, params.q);
    this.#feed.ask(params);
  }

  stop() {
    this.#feed.stop();
  }

  #draw(data) {
    const params = this.#params;
    const clear = h(
      "a",
      { href: link("table", { run: params.run, sort: params.sort }) },
      "Clear the filters",
    );
    const isFiltered = ["q", ...Object.keys(FACETS), ...OTHER_FILTERS].some((name) => params[name]);
    const isChoosing = this.#filters.querySelector("select:focus") && params === this.#drawn;
    this.#drawn = params;
    if (!isChoosing) {
      const facets = Object.keys(FACETS).map((name) => facet(name, data.facets[name], params[name]));
      const others = OTHER_FILTERS.filter((name) => params[name]).map((name) =>
        removable(name, params[name]),
      );
      const found = h("span.found", isFiltered && `${whole(data.total)} of `, count(data.all, "rollout"));
      redraw(this.#filters, facets, others, isFiltered && clear, found);
    }
    if (data.total) redraw(this.#body, rows(data, params.sort ?? "task"), pager(data, data.rows.length));
    else if (data.all) fill(this.#body, empty("No rollout matches", clear));
    else fill(this.#body, empty("No rollouts yet", "They appear here as they start."));
  }
}

function facet(name, counts, chosen) {
  const entries = Object.entries({ ...(chosen && { [chosen]: 0 }), ...counts }).sort(([a], [b]) =>
    a.localeCompare(b),
  );
  if (!chosen && entries.length < (["cause", "flag"].includes(name) ? 1 : 2)) return null;
  const label = (value) => (name === "outcome" && OUTCOMES[value]?.name) || value;
  const options = entries.map(([value, n]) =>
    h("option", { value, selected: value === chosen }, `${label(value)} (${whole(n)})`),
  );
  const onchange = ({ target }) => go(changed({ [name]: target.value, page: null }));
  const attributes = { "aria-label": FACETS[name], "data-key": name, class: chosen && "chosen", onchange };
  return h("select", attributes, h("option", { value: "" }, `${FACETS[name]}: any`), options);
}

function removable(name, value) {
  const text =
    name === "task" ? value : `${name} ${value.replace(/\.\.$/, " or more").replace("..", " to under ")}`;
  return h(
    "a.chip.chosen",
    { href: changed({ [name]: null, page: null }), "data-tip": "Remove this filter" },
    text,
    " ✕",
  );
}

function rows(data, sort) {
  const columns = COLUMNS.filter((column) => column.when?.(data) ?? true);
  const open = (row) => (event) =>
    !event.target.closest("a") && !String(getSelection()) && go(rolloutLink(row));
  const line = (row) =>
    h(
      "tr",
      { onclick: open(row) },
      columns.map((column) => h("td", { class: column.numeric && "number" }, column.draw(row))),
    );
  const headings = h(
    "tr",
    columns.map((column) => heading(column, sort)),
  );
  return h(".card.flush", h("table.rollouts", h("thead", headings), h("tbody", data.rows.map(line))));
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

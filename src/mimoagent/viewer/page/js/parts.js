// Small pieces that several views share.

import { h } from "./dom.js";
import { OUTCOMES, reward, whole } from "./format.js";
import { changed, link } from "./route.js";

export const rolloutLink = ({ run, unit }, more = {}) => link("rollout", { run, unit, ...more });

export const isPartial = ({ reward: value }) => value != null && value !== 0 && value !== 1;

export function badge(rollout) {
  const { sign, name } = OUTCOMES[rollout.outcome];
  const number = isPartial(rollout) && ` · ${reward(rollout.reward)}`;
  return h("span.badge", { class: rollout.outcome }, `${sign} ${name}`, number);
}

export const OUTDATED = "Old result";

export const outdatedMark = ({ outdated }) =>
  outdated && h("span.chip.warning", { "data-tip": "A rerun has yet to replace it" }, OUTDATED);

export const nameOf = ({ task, number }) => [task, number && h("span.muted", ` ${number}`)];

export function describe(rollout) {
  const graded = rollout.reward != null && `reward ${reward(rollout.reward)}`;
  const about = [rollout.status, graded, rollout.config, rollout.outdated && OUTDATED];
  return `${rollout.run} / ${rollout.unit}\n${about.filter(Boolean).join(" · ")}`;
}

/** A rollout as a square. A partial reward fills it partly, and stands in it as a number. */
export function cell(rollout, href = rolloutLink(rollout), isCurrent = false) {
  const attributes = {
    href,
    class: [rollout.outcome, rollout.outdated && "outdated", isPartial(rollout) && "partial"]
      .filter(Boolean)
      .join(" "),
    "data-tip": describe(rollout),
    "aria-label": describe(rollout),
    "aria-current": isCurrent && "true",
    style: isPartial(rollout) && { "--filled": `${rollout.reward * 100}%` },
  };
  return h(
    "a.cell",
    attributes,
    isPartial(rollout) ? reward(rollout.reward) : OUTCOMES[rollout.outcome].sign,
  );
}

export const card = (title, ...content) => h("section.card", h("h2", title), content);

export const empty = (title, ...advice) => h(".empty", h("h2", title), h("p", advice));

export const failure = (message) =>
  h(
    ".empty",
    { role: "alert" },
    h("h2", "This cannot be shown"),
    h("p", message),
    h("a", { href: "#/" }, "Go to the overview"),
  );

export const loading = () => h(".empty.loading", "Loading…");

export const legend = (entries) =>
  h(
    ".legend",
    entries.map(([kind, ...label]) => h("span", h("i.swatch", { class: kind }), label)),
  );

/** Links that set one parameter, of which one is chosen. */
export function choices(name, chosen, options, reset = {}) {
  const option = ([value, label]) =>
    h(
      "a",
      { href: changed({ ...reset, [name]: value }), "aria-current": (chosen ?? "") === value && "true" },
      label,
    );
  return h("nav.choices", Object.entries(options).map(option));
}

export function pager({ page, pages, start, total }, shown) {
  if (pages === 1) return null;
  const turn = (label, to, rel) =>
    to < 1 || to > pages
      ? h("span.button.disabled", label)
      : h("a.button", { href: changed({ page: to }), rel, "data-key": rel }, label);
  const position = `${whole(start + 1)}–${whole(start + shown)} of ${whole(total)}`;
  return h(
    "nav.pager",
    { "aria-label": "Pages" },
    h("span.muted", position),
    turn("Previous", page - 1, "prev"),
    turn("Next", page + 1, "next"),
  );
}

export const pageKeys = (root) => ({
  "[": () => root.querySelector("a[rel=prev]")?.click(),
  "]": () => root.querySelector("a[rel=next]")?.click(),
});

/** Moves the focus through `elements`. */
export function stepFocus(elements, by) {
  const all = [...elements];
  const at = all.findIndex((element) => element.contains(document.activeElement));
  const next = all[at < 0 ? 0 : Math.min(all.length - 1, Math.max(0, at + by))];
  (next?.matches("a") ? next : next?.querySelector("a"))?.focus();
}

/** A search box that reports its text once typing pauses, and at once on Enter. Escape empties it. */
export function searchBox(label, onSearch) {
  let timer;
  const input = h("input", { type: "search", placeholder: `${label}  ( / )`, "aria-label": label });
  const report = () => {
    clearTimeout(timer);
    if (input.isConnected) onSearch(input.value);
  };
  input.addEventListener("input", () => {
    clearTimeout(timer);
    timer = setTimeout(report, 150);
  });
  input.addEventListener("keydown", ({ key }) => {
    if (key === "Escape") input.value = "";
    if (key === "Escape" || key === "Enter") report();
  });
  return input;
}

export function setUnlessTyping(input, value = "") {
  if (document.activeElement !== input) input.value = value;
}

export const table = (headings, rows, numeric = []) => {
  const cells = (tag, values) =>
    values.map((value, at) =>
      h(tag, { class: numeric.includes(at) && "number", "data-title": headings[at] }, value),
    );
  return h(
    ".scrolls",
    h(
      "table.rows",
      h("thead", h("tr", cells("th", headings))),
      h(
        "tbody",
        rows.map((row) => h("tr", cells("td", row))),
      ),
    ),
  );
};

// Lanes of spans: the rollout's phases, then each agent's model calls and tools.

import { h, percent } from "../dom.js";
import { PHASES, duration } from "../format.js";
import { legend } from "../parts.js";

export function timeline({ timeline: lanes }, jump) {
  const spans = lanes.filter((lane) => lane.counts).flatMap((lane) => lane.spans);
  const end = lanes.flatMap((lane) => lane.spans).reduce((latest, span) => Math.max(latest, span[2]), 0);
  if (!end) return null;
  const bar = ([kind, from, to, item, tools]) =>
    h("i", {
      class: kind,
      "data-item": item || null,
      "data-tip": `${tools || PHASES[kind]}: ${duration(to - from)}\nat ${duration(Math.max(0, from))}`,
      style: { left: percent(Math.max(0, from) / end), width: percent((to - from) / end) },
    });
  const onclick = ({ target }) => target.dataset.item && jump(target.dataset.item);
  const rows = lanes.map(({ name, spans: own }) => [
    h("span.label", { title: name }, name),
    h(".lane", own.map(bar)),
  ]);
  const kinds = Object.keys(PHASES).filter((kind) => spans.some((span) => span[0] === kind));
  const total = (kind) => duration(covered(spans.filter((span) => span[0] === kind)));
  const totals = legend(kinds.map((kind) => [kind, PHASES[kind], h("span.muted", total(kind))]));
  return h("section.timeline", { "aria-label": "Timeline" }, h(".lanes", { onclick }, rows), totals);
}

/** Time in which at least one of the spans ran: a subagent's tools run within its parent's. */
function covered(spans) {
  let [total, until] = [0, -Infinity];
  for (const [, from, to] of spans.sort((a, b) => a[1] - b[1])) {
    total += Math.max(0, to - Math.max(from, until));
    until = Math.max(until, to);
  }
  return total;
}

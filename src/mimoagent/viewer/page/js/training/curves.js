// Figures against an axis such as the step. Over each point lies a link to its rollouts.

import { h, percent } from "../dom.js";
import { compact, count, fixed, reward, share, whole } from "../format.js";
import { legend } from "../parts.js";
import { plot } from "../overview/plots.js";

const COLOURS = 6;
const MOST_TICKS = 5;
const MOST_DOTS = 40;
const rate = (value) => `${Math.round(value * 100)}%`;
const tenths = (value) => value.toFixed(1);
const namesIn = (points, key) => [...new Set(points.flatMap((point) => Object.keys(point[key])))].sort();
const kindOf = (at) => `series${at % COLOURS}`;

export function curves(points, axis, rollouts) {
  const frame = frameOf(points, axis, rollouts);
  const one = (title, key, form, tick, top) =>
    lines(frame, title, [[title, (point) => point[key]]], form, tick, top);
  const parts = namesIn(points, "parts").map((name) => [name, (point) => point.parts[name]]);
  return h(
    ".curves",
    one("Mean reward", "reward", fixed, reward),
    parts.length > 1 && lines(frame, "Parts of the reward", parts, fixed, reward),
    one("Pass rate", "pass_rate", share, rate, 1),
    one("Output tokens per rollout", "output_tokens", whole, compact),
    one("Steps per rollout", "steps", tenths, compact),
    one("Groups with no signal", "no_signal", share, rate, 1),
    stops(frame),
  );
}

/** Where each point lies and which stretch of the plot is its own, as shares of the width. */
function frameOf(points, axis, rollouts) {
  const xs = points.map(({ first, last }) => (first + last) / 2);
  const margin = xs.length > 1 ? (xs.at(-1) - xs[0]) / (xs.length - 1) / 2 : 1;
  const places = xs.map((x) => (x - xs[0] + margin) / (xs.at(-1) - xs[0] + 2 * margin));
  const edges = [0, ...places.slice(1).map((place, at) => (place + places[at]) / 2), 1];
  const links = (describe, content) =>
    points.map((point, at) => {
      const { first, last } = point;
      const heading = `${axis} ${first === last ? first : `${first} to ${last}`}: ${count(point.rollouts, "rollout")}`;
      const tip = [heading, ...describe(point)].join("\n");
      const attributes = {
        href: rollouts({ x: axis, between: `${first}..${points[at + 1]?.first ?? ""}` }),
        "data-tip": tip,
        "aria-label": tip,
        tabindex: !content && -1,
        style: { left: percent(edges[at]), width: percent(edges[at + 1] - edges[at]) },
      };
      return h("a.column", attributes, content?.(point));
    });
  const ticks = () => {
    let next = 0;
    return points.map(({ first }, at) => {
      if (places[at] < next) return null;
      next = places[at] + 1 / MOST_TICKS;
      return h("span.tick", { style: { left: percent(places[at]) } }, first.toLocaleString("en-US"));
    });
  };
  return { points, places, links, ticks };
}

/** The least of 1, 2, 4, 6, 8 times a power of ten that is no less than `value`. */
function roundUp(value) {
  const unit = 10 ** Math.floor(Math.log10(value));
  return value > 0
    ? [1, 2, 4, 6, 8, 10].map((step) => step * unit).find((top) => top >= value * 0.999999)
    : 0;
}

function lines({ points, places, links, ticks }, title, series, form, tick, fixedTop) {
  const values = series.flatMap(([, valueOf]) => points.map(valueOf)).filter((value) => value != null);
  if (!values.length) return null;
  const bottom = 0 - roundUp(-Math.min(...values));
  const top = fixedTop ?? (roundUp(Math.max(...values)) || (bottom ? 0 : 1));
  const line = ([, valueOf], number) => {
    const spots = points.map((point, at) =>
      valueOf(point) == null ? null : `${places[at]} ${(top - valueOf(point)) / (top - bottom)}`,
    );
    // A point with no value breaks the line, so a point between two such needs its dot.
    const stroke = spots.map((spot, at) => (spot ? `${spots[at - 1] ? "L" : "M"}${spot}` : ""));
    const dots = spots.filter(
      (spot, at) => spot && (spots.length <= MOST_DOTS || !(spots[at - 1] || spots[at + 1])),
    );
    return [
      h("path", { class: kindOf(number), d: stroke.join("") }),
      h("path.dots", { class: kindOf(number), d: dots.map((spot) => `M${spot}h0`).join("") }),
    ];
  };
  const describe = (point) =>
    series.map(([name, valueOf]) => `${name}: ${valueOf(point) == null ? "none" : form(valueOf(point))}`);
  const latest = `latest ${form(values.at(-1))}`;
  return plot(
    title,
    series.length > 1 ? legend(series.map(([name], at) => [kindOf(at), name])) : latest,
    [top, (top + bottom) / 2, bottom].map(tick),
    [
      h("svg", { viewBox: "0 0 1 1", preserveAspectRatio: "none" }, series.map(line)),
      links(describe),
      ticks(),
    ],
  );
}

function stops({ points, links, ticks }) {
  const names = namesIn(points, "stops").sort((a, b) => (b === "finished") - (a === "finished"));
  const others = names.filter((name) => name !== "error");
  const kind = (name) => (name === "error" ? name : kindOf(others.indexOf(name)));
  const present = (point) => names.filter((name) => Object.hasOwn(point.stops, name));
  const stack = (point) =>
    present(point).map((name) =>
      h("i", { class: kind(name), style: { height: percent(point.stops[name] / point.rollouts) } }),
    );
  const describe = (point) => present(point).map((name) => `${name}: ${whole(point.stops[name])}`);
  return plot("Stop reasons", legend(names.map((name) => [kind(name), name])), [1, 0.5, 0].map(rate), [
    links(describe, stack),
    ticks(),
  ]);
}

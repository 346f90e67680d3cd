import { h, percent } from "../dom.js";
import { OUTCOMES, compact, duration, range, reward, share, whole } from "../format.js";
import { card, legend } from "../parts.js";
import { link } from "../route.js";

const MOST_TICKS = 6;
const MOST_KS = 12;
const sum = (counts) => Object.values(counts).reduce((total, n) => total + n, 0);

export function plots(run, histograms) {
  const typical = (spread, form) => spread && `median ${form(spread.median)}, max ${form(spread.max)}`;
  const seen = Object.keys(OUTCOMES).filter((outcome) =>
    Object.values(histograms)
      .flat()
      .some((bar) => bar.counts[outcome]),
  );
  return h(
    ".cards",
    passAtK(run),
    histogram(
      run,
      "Reward",
      "reward",
      histograms.reward,
      reward,
      legend(seen.map((outcome) => [outcome, OUTCOMES[outcome].name])),
    ),
    histogram(run, "Steps", "steps", histograms.steps, whole, typical(run.steps, whole)),
    histogram(run, "Time", "seconds", histograms.seconds, duration, typical(run.seconds, duration)),
  );
}

/** `levels` are the labels of the axis, from the top. */
export function plot(title, note, levels, columns) {
  const axis = h(
    ".axis",
    levels.map((level) => h("span", level)),
  );
  return card([title, h("span.aside", note)], h(".plot", axis, h(".columns", columns)));
}

/** An even, round number no less than `most`, so that the middle line is whole too. */
function ceiling(most) {
  const unit = 2 * 10 ** Math.max(0, Math.floor(Math.log10(most / 3)));
  return Math.ceil(most / unit) * unit;
}

function histogram(run, title, measure, bars, form, note) {
  if (!bars.length) return null;
  const top = ceiling(Math.max(...bars.map((bar) => sum(bar.counts))));
  const every = [1, 2, 5, 10].find((step) => bars.length / step <= MOST_TICKS);
  const column = ({ from, to, counts }, at) => {
    const outcomes = Object.keys(OUTCOMES).filter((outcome) => counts[outcome]);
    const lines = outcomes.map((outcome) => `${OUTCOMES[outcome].name}: ${whole(counts[outcome])}`);
    const isExact = measure === "steps" && to - from === 1;
    const tip = [
      `${title} ${form(from)}${isExact ? "" : to == null ? " or more" : ` to under ${form(to)}`}`,
      ...lines,
    ].join("\n");
    const href = link("table", { run: run.name, [measure]: `${from}..${to ?? ""}` });
    return h(
      lines.length ? "a.column" : ".column",
      lines.length ? { href, "data-tip": tip, "aria-label": tip } : {},
      outcomes.map((outcome) =>
        h("i", { class: outcome, style: { height: percent(counts[outcome] / top) } }),
      ),
      to == null && h("span.tick.beyond", "more"),
      to != null &&
        at % every === 0 &&
        h("span.tick", { class: !isExact && measure !== "reward" && "edge" }, form(from)),
    );
  };
  return plot(title, note, [top, top / 2, 0].map(compact), bars.map(column));
}

function passAtK(run) {
  const all = Object.keys(run.pass_at_k).map(Number);
  if (all.length < 2) return null;
  const ks = all.filter((k) => all.length <= MOST_KS || k === all.length || Number.isInteger(Math.log2(k)));
  const column = (k) => {
    const [value, interval, leftOut] = [
      run.pass_at_k[k],
      run.pass_at_k_interval[k],
      run.pass_at_k_left_out[k],
    ];
    const tip = [
      `pass@${k}: ${share(value)}`,
      range(interval, share),
      leftOut && `Tasks left out: ${whole(leftOut)}`,
    ];
    return h(
      ".column.estimate",
      { "data-tip": tip.filter(Boolean).join("\n") },
      interval &&
        h("i.whisker", {
          style: { bottom: percent(interval[0]), height: percent(interval[1] - interval[0]) },
        }),
      h("i.point", { style: { bottom: percent(value) } }),
      h("span.tick", k),
    );
  };
  const last = all.length;
  return plot(
    "pass@k",
    `@1 ${share(run.pass_at_k[1])}, @${last} ${share(run.pass_at_k[last])}`,
    ["100%", "50%", "0"],
    ks.map(column),
  );
}

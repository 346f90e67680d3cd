// Runs, or the configs of one run, each against the first.

import { disclosure, h, percent } from "../dom.js";
import { change, compact, count, dollars, fixed, points, range, share, whole } from "../format.js";
import { card, table } from "../parts.js";
import { link } from "../route.js";

const MOST_FLIPS = 200;
const VERDICTS = {
  better: "Better",
  worse: "Worse",
  within_noise: "Within noise",
  too_few_tasks: "Too few tasks to tell",
};

/** `run` is given when the sides are its configs. */
export function comparisons(title, sides, found, memory, run) {
  if (!found.length) return null;
  const href = (name) => (run ? link("table", { run, config: name }) : link("overview", { run: name }));
  return card(
    title,
    sideTable(sides, href),
    found.map((each) => comparison(each, memory, run)),
  );
}

/** A row of figures for each side. `href` gives the link of a side's name. */
export function sideTable(sides, href) {
  const row = (side) => [
    h("a", { href: href(side.name) }, side.name),
    share(side.score),
    share(side.pass_rate),
    intervalBar(side.pass_rate, side.pass_rate_interval),
    fixed(side.mean_reward),
    whole(side.rollouts),
    whole(side.errors),
    side.steps?.mean.toFixed(1) ?? "–",
    compact(side.tokens?.mean),
    dollars(side.cost?.per_rollout),
  ];
  const headings = [
    "",
    "Score",
    "Pass rate",
    "",
    "Mean reward",
    "Rollouts",
    "Errors",
    "Mean steps",
    "Mean tokens",
    "Mean cost",
  ];
  return table(headings, sides.map(row), [1, 2, 4, 5, 6, 7, 8, 9]);
}

function intervalBar(value, interval) {
  if (!interval) return null;
  const whisker = h("i.whisker", {
    style: { left: percent(interval[0]), width: percent(interval[1] - interval[0]) },
  });
  return h(
    ".interval-bar",
    { "data-tip": `95% interval: ${range(interval, share)}` },
    whisker,
    h("i.point", { style: { left: percent(value) } }),
  );
}

function comparison(found, memory, run) {
  const heading = [h("b", found.candidate), " against ", h("b", found.baseline)];
  if (!found.pass_at_1) return h(".comparison", h("p", heading, ": one of them has no graded rollout."));
  const leftOut = found.unshared_tasks ? `, ${count(found.unshared_tasks, "other")} left out` : "";
  const shared = count(found.shared_tasks, "shared task");
  const method = found.pass_at_1.paired ? `paired on ${shared}${leftOut}` : `unpaired: ${shared}`;
  const rewardsDiffer =
    found.mean_reward && JSON.stringify(found.mean_reward) !== JSON.stringify(found.pass_at_1);
  const folded = (name, summary, build) =>
    disclosure("", { memory, key: `${run}/${found.candidate}/${name}` }, summary, build);
  const settings = Object.entries(found.settings).map(([key, pair]) => [key, ...pair.map(setting)]);
  return h(
    ".comparison",
    h("p", heading, h("span.muted", ` · ${method}`)),
    h(
      ".differences",
      difference("pass@1", found.pass_at_1, share, points, " points"),
      rewardsDiffer && difference("Mean reward", found.mean_reward, fixed, change, ""),
    ),
    found.changed_tasks > 0 &&
      h(".notice", `The rows of ${count(found.changed_tasks, "shared task")} differ between the two.`),
    ["gained", "lost"].map(
      (way) =>
        found[way].length > 0 &&
        folded(way, `${count(found[way].length, "task")} ${way}`, () => flips(found[way], run)),
    ),
    settings.length > 0 &&
      folded("settings", `${count(settings.length, "setting")} changed`, () =>
        table(["", found.baseline, found.candidate], settings),
      ),
  );
}

const setting = (value) => (value == null ? h("span.muted", "unset") : h("code", JSON.stringify(value)));

function difference(label, { baseline, candidate, difference: size, interval, verdict }, level, form, unit) {
  const around = interval && h("span.muted", ` (${range(interval, form)})`);
  return h(
    "p",
    h("span.badge", { class: verdict }, VERDICTS[verdict]),
    ` ${label} ${level(baseline)} → ${level(candidate)}, `,
    h("b", form(size), unit),
    around,
  );
}

function flips(tasks, run) {
  const flip = ({ instance_id: task, baseline, candidate }) =>
    h(
      "a.chip",
      { href: link("table", { run, task }) },
      task,
      h("span.muted", ` ${baseline.join("/")} → ${candidate.join("/")}`),
    );
  const more =
    tasks.length > MOST_FLIPS &&
    h("span.muted", `and ${whole(tasks.length - MOST_FLIPS)} more, which mimoagent stats --json lists`);
  return h(".chips", tasks.slice(0, MOST_FLIPS).map(flip), more);
}

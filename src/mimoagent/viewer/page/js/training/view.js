// A run against the progress of training, and the tasks that teach nothing.

import { Feed } from "../api.js";
import { fill, h, redraw } from "../dom.js";
import { Controls, facets, selector } from "../filters.js";
import { compact, count, reward, whole } from "../format.js";
import { card, failure, loading, pageKeys, pager, stepFocus, table } from "../parts.js";
import { link } from "../route.js";
import { curves } from "./curves.js";

export class Training {
  #controls = new Controls();
  #body = h(".stack", loading());
  #feed = new Feed(
    "training",
    (data) => this.#draw(data),
    (message) => fill(this.#body, failure(message)),
  );
  #params;

  constructor(root) {
    fill(root, h(".page", h(".toolbar", this.#controls.element), this.#body));
    const move = (by) => () => stepFocus(root.querySelectorAll("tbody tr"), by);
    this.keys = { j: move(1), k: move(-1), ...pageKeys(root) };
  }

  update(params) {
    this.#params = params;
    this.#feed.ask(params);
  }

  stop() {
    this.#feed.stop();
  }

  #draw(data) {
    const { run, x, axes, points, unplaced } = data;
    const { page, x: chosenAxis, ...chosen } = this.#params;
    const rollouts = (more) => link("table", { ...chosen, run, ...more });
    const options = axes.map((name) => [name, `Against ${name}`]);
    this.#controls.draw(
      this.#params,
      axes.length > 0 && selector("x", "Against", x, options),
      facets(data.facets, this.#params),
    );
    const leftOut = unplaced > 0 && ` Left out, with no ${x}: ${count(unplaced, "rollout")}.`;
    const plots = x
      ? [
          points.length > 0 && curves(points, x, rollouts),
          h(
            "p.muted",
            "Means are over the rollouts that have a reward. A point leads to its rollouts.",
            leftOut,
          ),
        ]
      : h(
          "p.muted",
          "No curves: no rollout of this run has a policy version or a step in its metadata, as those of a pool do.",
        );
    redraw(this.#body, plots, withoutSignal(data, rollouts));
  }
}

function withoutSignal({ silent, compared_tasks: compared }, rollouts) {
  const row = ({ task, groups, rollouts: size, passed, rewards: [least, most], tokens }) => [
    h("a.name", { href: rollouts({ task }) }, task),
    passed === size ? "Always passes" : passed ? "Each group agrees" : "Always fails",
    least === most ? reward(least) : `${reward(least)} to ${reward(most)}`,
    whole(groups),
    whole(size),
    compact(tokens),
  ];
  const about = !compared
    ? "No group has two graded rollouts to compare."
    : silent.total
      ? "The rewards within each of their groups were equal, so every advantage was 0."
      : "Every task has had a group whose rewards differ.";
  return card(
    ["Tasks that give no signal", h("span.aside", `${whole(silent.total)} of ${count(compared, "task")}`)],
    h("p.muted", about),
    silent.total > 0 &&
      table(["Task", "Why", "Reward", "Groups", "Rollouts", "Tokens"], silent.tasks.map(row), [2, 3, 4, 5]),
    pager(silent, silent.tasks.length),
  );
}

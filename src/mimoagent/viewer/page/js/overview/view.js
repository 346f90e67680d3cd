// A run's figures, how it compares with the others, and its grid.

import { Feed } from "../api.js";
import { fill, h, redraw } from "../dom.js";
import { count, whole } from "../format.js";
import { empty, failure, loading } from "../parts.js";
import { breakdowns, tiles } from "./figures.js";
import { comparisons } from "./comparisons.js";
import { Grid } from "./grid.js";
import { plots } from "./plots.js";
import { Split } from "./split.js";

export class Overview {
  #figures = h(".stack", loading());
  #split = new Split();
  #grid = new Grid();
  #memory = new Map();
  #feed = new Feed(
    "overview",
    (data) => this.#draw(data),
    (message) => fill(this.#figures, failure(message)),
  );

  constructor(root) {
    fill(root, h(".page.stack", this.#figures, this.#split.element, this.#grid.element));
    this.keys = this.#grid.keys;
  }

  update(params) {
    this.#feed.ask({ run: params.run });
    this.#split.update(params);
    this.#grid.update(params);
  }

  stop() {
    this.#feed.stop();
    this.#split.stop();
    this.#grid.stop();
  }

  #draw({ run, runs, comparisons: betweenRuns, histograms }) {
    const about = [...run.models, count(run.tasks, "task"), count(run.rollouts, "rollout")];
    const heading = h("header.title", h("h1", run.name), h("span.muted", about.join(" · ")));
    const damage =
      run.unreadable_lines > 0 &&
      h(".notice.error", `Unreadable lines of results are left out: ${whole(run.unreadable_lines)}.`);
    if (!run.rollouts) {
      return fill(
        this.#figures,
        heading,
        damage,
        empty("No rollout has finished yet", "Figures appear here as results come in."),
      );
    }
    const mixed =
      run.outdated > 0 &&
      h(
        ".notice",
        `These figures are provisional: a rerun has yet to replace ${count(run.outdated, "old result")}.`,
      );
    const content = [
      tiles(run),
      comparisons("Runs", runs, betweenRuns, this.#memory),
      comparisons("Configs", run.configs, run.comparisons, this.#memory, run.name),
      plots(run, histograms),
      breakdowns(run),
    ];
    redraw(this.#figures, heading, damage, mixed, content);
  }
}

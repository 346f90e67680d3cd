// One rollout, or two side by side when the URL has `run2` and `unit2`.

import { fill, h } from "../dom.js";
import { changed, go, replace } from "../route.js";
import { firstDifference } from "./difference.js";
import { Panel } from "./panel.js";

export class RolloutView {
  #element = h(".panels");
  #panels = [];
  #params;

  keys = {
    j: () => this.#each((panel) => panel.conversation.move(1)),
    k: () => this.#each((panel) => panel.conversation.move(-1)),
    g: () => this.#each((panel) => panel.conversation.move(-Infinity)),
    G: () => this.#each((panel) => panel.conversation.move(Infinity)),
    e: () => this.#each((panel) => panel.conversation.toggleAll()),
    "/": () => this.#panels[0].finder.focus(),
    n: () => this.#panels[0].finder.move(1),
    N: () => this.#panels[0].finder.move(-1),
    "[": () => this.#turn(-1),
    "]": () => this.#turn(1),
    c: () => this.#element.querySelector("a.sides")?.click(),
    ...Object.fromEntries([1, 2, 3, 4, 5, 6].map((n) => [n, () => this.#showTab(n - 1)])),
  };

  constructor(root) {
    fill(root, this.#element);
  }

  update(params) {
    this.#params = params;
    const suffixes = params.unit2 ? ["", "2"] : [""];
    for (const panel of this.#panels.splice(suffixes.length)) panel.remove();
    suffixes.forEach((suffix, at) => {
      const [run, unit] = [params[`run${suffix}`], params[`unit${suffix}`]];
      const old = this.#panels[at];
      if (!old || old.run !== run || old.unit !== unit) {
        const panel = (this.#panels[at] = new Panel(run, unit, suffix, () => this.#markDifference()));
        this.#element.insertBefore(panel.element, old?.element ?? null);
        old?.remove();
        panel.element.focus({ preventScroll: true });
      }
      this.#panels[at].update(params);
    });
    this.#markDifference();
  }

  stop() {
    this.#each((panel) => panel.remove());
  }

  #each(action) {
    this.#panels.forEach(action);
  }

  #showTab(place) {
    const tab = this.#panels[0].tabs[place];
    if (tab) replace(changed({ tab }));
  }

  /** Side by side, it is the right one that changes. */
  #turn(by) {
    const panel = this.#panels.at(-1);
    const next = panel.neighbour(by);
    if (next) go(panel.linkTo(next));
  }

  #markDifference() {
    const [left, right] = this.#panels.map((panel) => panel.data?.threads[0]);
    const steps = this.#params.unit2 && left && right ? firstDifference(left, right) : null;
    this.#panels.forEach((panel, at) => panel.markDifference(steps && { step: steps[at], both: steps }));
  }
}

// The bar at the top: the views, the runs, and how far an unfinished run has come.

import { Feed } from "./api.js";
import { fill, h, percent, redraw } from "./dom.js";
import { whole } from "./format.js";
import { showHelp } from "./keys.js";
import { current, go, link } from "./route.js";
import { toggleTheme } from "./theme.js";

export class Bar {
  #runs = [];
  #nav = h("nav.views");
  #status = h(".status");
  #picker = h(".picker");

  constructor(element) {
    const brand = h(
      "a.brand",
      { href: "#/" },
      h("img", { src: "icon.svg", alt: "" }),
      h("span", "mimoagent"),
    );
    const theme = h(
      "button.icon",
      { onclick: toggleTheme, "aria-label": "Light or dark", "data-tip": "Light or dark (t)" },
      "◐",
    );
    const help = h("button.icon", { onclick: showHelp, "aria-label": "Keys", "data-tip": "Keys (?)" }, "?");
    fill(element, brand, this.#picker, this.#nav, this.#status, theme, help);
    const onRuns = (runs) => {
      const isFirst = !this.#runs.length;
      this.#runs = runs;
      if (isFirst) this.update();
      else this.#drawStatus();
    };
    new Feed("runs", onRuns, () => {}).ask(); // the view reports what is wrong
  }

  update() {
    const { view, params } = current();
    const tab = (name, label) =>
      h("a", { href: link(name, { run: params.run }), "aria-current": view === name && "page" }, label);
    redraw(this.#nav, tab("overview", "Overview"), tab("table", "Rollouts"), tab("training", "Training"));
    redraw(
      this.#picker,
      this.#runs.length > 1
        ? this.#select(view, params)
        : h("b", { "data-tip": this.#runs[0]?.path }, this.#runs[0]?.name),
    );
    this.#drawStatus();
  }

  #select(view, params) {
    const option = (value, label) => h("option", { value, selected: value === (params.run ?? "") }, label);
    const onchange = ({ target }) =>
      go(
        view === "table"
          ? link(view, { ...params, run: target.value, page: null })
          : link(view === "training" ? view : "overview", { run: target.value }),
      );
    const options = [
      view === "table" && option("", "All runs"),
      this.#runs.map(({ name }) => option(name, name)),
    ];
    return h("select", { "aria-label": "Run", "data-key": "run", onchange }, options);
  }

  #drawStatus() {
    const unfinished = this.#runs.filter((run) => run.live || run.unrun || run.outdated || run.stopped);
    redraw(
      this.#status,
      unfinished.map((run) => progress(run, this.#runs.length > 1)),
    );
  }
}

function progress({ name, done, unrun, outdated, live, running, stopped }, isNamed) {
  // A pool's run has no planned size, so there only what has begun is known to be missing.
  const total = Math.max(done + unrun + outdated, done + running + stopped);
  const counted = `${whole(done)} of ${whole(total)} done`;
  const text = !live
    ? `Stopped, ${counted}`
    : `${counted}, ${running ? `${whole(running)} in progress` : "running"}`;
  return h(
    "a.progress",
    { href: link("table", { run: name, outcome: running ? "running" : null }) },
    h("i.dot", { class: live && "live" }),
    h("span", isNamed && `${name}: `, text),
    h("span.track", h("i", { style: { width: percent(done / (total || 1)) } })),
  );
}

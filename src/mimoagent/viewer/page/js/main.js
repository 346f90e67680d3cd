// Shows the view that the URL names. A view has `update(params)`, `stop()` and its own `keys`.

import { Bar } from "./bar.js";
import { fill } from "./dom.js";
import { listenForKeys, showHelp } from "./keys.js";
import { Overview } from "./overview/view.js";
import { failure } from "./parts.js";
import { keepingPlace } from "./places.js";
import { RolloutView } from "./rollout/view.js";
import { current, go, link } from "./route.js";
import { Table } from "./table.js";
import { restoreTheme, toggleTheme } from "./theme.js";
import { listenForTips } from "./tips.js";
import { Training } from "./training/view.js";

const VIEWS = new Map([
  ["overview", Overview],
  ["table", Table],
  ["training", Training],
  ["rollout", RolloutView],
]);
const root = document.getElementById("view");
const bar = new Bar(document.getElementById("bar"));
let shown = {};

function show() {
  const { view: name, params } = current();
  if (name !== shown.name) {
    shown.view?.stop();
    root.scrollTop = 0;
    shown = { name, view: VIEWS.has(name) ? new (VIEWS.get(name))(root) : null };
    if (!shown.view) fill(root, failure(`There is no view named “${name}”.`));
    root.focus({ preventScroll: true });
  }
  document.title = [params.unit, params.run, "mimoagent"].filter(Boolean).join(" · ");
  bar.update();
  shown.view?.update(params);
}

const open = (view) => () => go(link(view, { run: current().params.run }));

restoreTheme();
listenForTips();
listenForKeys(() => ({
  o: open("overview"),
  r: open("table"),
  p: open("training"),
  b: () => history.back(),
  t: toggleTheme,
  "?": showHelp,
  ...shown.view?.keys,
}));
addEventListener("hashchange", () => keepingPlace(root, show));
keepingPlace(root, show);

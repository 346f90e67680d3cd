import { fill, h } from "./dom.js";

const HELP = {
  Everywhere: [
    ["o", "Overview"],
    ["r", "Table of rollouts"],
    ["p", "Plots of training"],
    ["b", "Back, to the same place"],
    ["t", "Light or dark"],
    ["?", "This list"],
  ],
  "Overview and table": [
    ["j k", "Next or previous row"],
    ["h l", "Along a row of the grid"],
    ["Enter", "Open the rollout"],
    ["[ ]", "Previous or next page"],
    ["/", "Search names and conversations"],
  ],
  Rollout: [
    ["j k", "Next or previous step"],
    ["g G", "First or last step"],
    ["e", "Unfold or fold everything"],
    ["/", "Find in the conversation"],
    ["n N", "Next or previous match; Enter too"],
    ["1 … 6", "Tabs"],
    ["[ ]", "Previous or next rollout of the task"],
    ["c", "Side by side, and back"],
  ],
};

export function showHelp() {
  const dialog = document.getElementById("help");
  const row = ([keys, meaning]) => [
    h(
      "dt",
      keys.split(" ").map((key) => (key === "…" ? key : h("kbd", key))),
    ),
    h("dd", meaning),
  ];
  const sections = Object.entries(HELP).map(([title, rows]) => [h("h2", title), h("dl", rows.map(row))]);
  fill(dialog, sections, h("button.button", { onclick: () => dialog.close() }, "Close"));
  dialog.showModal();
}

const SCROLL_KEYS = ["ArrowUp", "ArrowDown", "PageUp", "PageDown", "Home", "End", " "];

/** The page itself never scrolls, so the keys scroll nothing unless the focus is in the part that does. */
function focusScroller(near) {
  const scroller =
    near.closest(".panel") ?? document.querySelector(".panel") ?? document.getElementById("view");
  scroller.focus({ preventScroll: true });
}

/** `actions` gives the keys that work at the moment. */
export function listenForKeys(actions) {
  // A search box is not updated while it has the focus, so it must not keep that through Back or Forward.
  addEventListener(
    "popstate",
    ({ state }) => state && document.activeElement.matches("input") && focusScroller(document.activeElement),
  );
  addEventListener("keydown", (event) => {
    const { key, target } = event;
    if (event.ctrlKey || event.metaKey || event.altKey || document.getElementById("help").open) return;
    if (target.matches("input, select")) {
      if (key === "Escape" || (key === "Enter" && target.matches("input"))) focusScroller(target);
    } else if (actions()[key]) {
      event.preventDefault();
      actions()[key]();
    } else if (SCROLL_KEYS.includes(key) && !target.matches(key === " " ? "main *, button" : "main *")) {
      focusScroller(target);
    }
  });
}

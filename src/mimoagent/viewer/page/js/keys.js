import { fill, h } from "./dom.js";

const HELP = {
  Everywhere: [
    ["o", "Overview"],
    ["r", "Table of rollouts"],
    ["t", "Light or dark"],
    ["?", "This list"],
  ],
  "Overview and table": [
    ["j k", "Next or previous row"],
    ["h l", "Along a row of the grid"],
    ["Enter", "Open the rollout"],
    ["[ ]", "Previous or next page"],
    ["/", "Search the table"],
  ],
  Rollout: [
    ["j k", "Next or previous step"],
    ["g G", "First or last step"],
    ["e", "Unfold or fold everything"],
    ["/", "Find in the conversation"],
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

/** `actions` gives the keys that work at the moment. */
export function listenForKeys(actions) {
  addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey || document.getElementById("help").open) return;
    if (event.target.matches("input, select")) {
      const leaves = event.key === "Escape" || (event.key === "Enter" && event.target.matches("input"));
      if (leaves) event.target.blur();
    } else if (actions()[event.key]) {
      event.preventDefault();
      actions()[event.key]();
    }
  });
}

// The grade tab: why the rollout got its reward.

import { h } from "../dom.js";
import { json, reward } from "../format.js";
import { card, empty, table } from "../parts.js";
import { changed } from "../route.js";
import { testFields, testResults } from "./tests.js";
import { folded } from "./text.js";

const SHOWN_ELSEWHERE = [
  "model_patch",
  "model_patch_error",
  "tool_call_errors",
  "format_version",
  "rubric_verdicts",
  "num_rubrics",
  "num_satisfied",
  "solution_reason",
  "submission",
  "forfeited",
  "reward_details",
];

const rounded = (value) => (typeof value === "number" ? Number(value.toFixed(6)) : value);

export function grade({ info, extra, printed, outcome }, memory) {
  const verdicts = Array.isArray(extra.rubric_verdicts) ? extra.rubric_verdicts : [];
  const toLog = () =>
    h("span.aside", "Only its end. ", h("a", { href: changed({ tab: "log" }) }, "The log has all of it."));
  const output = (each) =>
    card([each.title, each.cut && toLog()], folded("pre.block", each, { memory, key: each.title }, 20, 60));
  const elsewhere = [...SHOWN_ELSEWHERE, ...testFields(extra)];
  const fields = [
    ...Object.entries(extra).filter(([name]) => !elsewhere.includes(name)),
    ...Object.entries(extra.reward_details ?? {}).flatMap(([part, details]) =>
      Object.entries(details?.extra ?? {}).map(([name, value]) => [`${part}: ${name}`, value]),
    ),
  ];
  const blocks = info.antihack?.blocks ?? [];
  const parts = Object.entries(info.reward_parts ?? {});
  const cards = [
    parts.some(([name]) => name !== "task") &&
      card(
        ["Parts of the reward", h("span.aside", "Before their weights")],
        h(
          "dl.fields",
          parts.map(([name, value]) => [h("dt", name), h("dd", h("pre", reward(value)))]),
        ),
      ),
    verdicts.length > 0 && rubric(verdicts, extra),
    ...testResults(extra, memory),
    ...printed.map(output),
    blocks.length > 0 &&
      card(
        "Blocked calls",
        table(
          ["Tool", "Value", "Pattern"],
          blocks.map(({ tool, value, pattern }) => [tool, h("code", value), h("code", pattern)]),
        ),
      ),
    fields.length > 0 &&
      card(
        "The grader's details",
        h(
          "dl.fields",
          fields.map(([name, value]) => [
            h("dt", name),
            h("dd", folded("pre", json(rounded(value)), { memory, key: `extra/${name}` })),
          ]),
        ),
      ),
  ].filter(Boolean);
  if (cards.length) return h(".stack", cards);
  if (outcome === "pass" || outcome === "fail")
    return empty("The grader printed nothing", "Its verdict is above.");
  return empty(
    "No grade",
    outcome === "running" ? "It comes when the agent has finished." : "This rollout was not graded.",
  );
}

function rubric(verdicts, extra) {
  const met = verdicts.filter(({ verdict }) => verdict === 1).length;
  const row = ({ verdict, rubric: text, reason, category }) =>
    h(
      ".verdict",
      h("span.badge", { class: verdict === 1 ? "pass" : "fail" }, verdict === 1 ? "✓ Met" : "✕ Not met"),
      h(
        "div",
        h("p", String(text), category && h("span.chip", String(category))),
        h("p.muted.prose", String(reason ?? "")),
      ),
    );
  const level =
    typeof extra.solution_score === "number" &&
    h(
      ".verdict",
      h("span.badge.ungraded", `Level ${extra.solution_level ?? "?"}`),
      h(
        "div",
        h("p", `The solution scores ${reward(extra.solution_score)}`),
        h("p.muted.prose", String(extra.solution_reason ?? "")),
      ),
    );
  return card(["Rubric", h("span.aside", `${met} of ${verdicts.length} met`)], verdicts.map(row), level);
}

// The grade tab: why the rollout got its reward.

import { h } from "../dom.js";
import { json, reward } from "../format.js";
import { card, empty, table } from "../parts.js";
import { changed } from "../route.js";
import { folded } from "./text.js";

const KEPT_CHARS = 5000;
const JUDGE_REPORT = "\n=== rubric judge ===\n";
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
];

const rounded = (value) => (typeof value === "number" ? Number(value.toFixed(6)) : value);

export function grade({ info, extra, outcome }, memory) {
  const block = (key, text, head, tail) => folded("pre.block", String(text), { memory, key }, head, tail);
  const verdicts = Array.isArray(extra.rubric_verdicts) ? extra.rubric_verdicts : [];
  const output = String(info.test_output ?? "");
  const tests = !verdicts.length
    ? output
    : extra.reward_mode === "both" && output.includes(JUDGE_REPORT)
      ? output.split(JUDGE_REPORT)[0]
      : "";
  const cut =
    output.length >= KEPT_CHARS &&
    h("span.aside", "Only its end. ", h("a", { href: changed({ tab: "log" }) }, "The log has all of it."));
  const fields = Object.entries(extra).filter(([name]) => !SHOWN_ELSEWHERE.includes(name));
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
    tests.trim() && card(["Test output", cut], block("tests", tests, 20, 60)),
    info.traceback && card("Traceback", block("traceback", info.traceback, 20, 30)),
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

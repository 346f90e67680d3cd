import { h } from "../dom.js";
import { compact, dollars, duration, hasResult, reward, whole } from "../format.js";
import { badge, cell, nameOf, outdatedMark } from "../parts.js";
import { changed, link } from "../route.js";

export function heading(panel, params) {
  const { data } = panel;
  const { result } = data;
  const facts = {
    Reward: data.reward != null && reward(data.reward),
    "Ended by": result.stop_reason ?? (hasResult(data) && data.status),
    Steps: h("span", { "data-tip": "Model calls, with those of subagents and summaries" }, whole(data.steps)),
    Tokens: data.tokens > 0 && compact(data.tokens),
    Time: result.seconds.total > 0 && duration(result.seconds.total),
    Cost: data.cost && dollars(data.cost.total),
    Attempts: result.attempts > 1 && whole(result.attempts),
    Model: result.model_name_or_path,
    "Policy version": result.policy_version != null && whole(result.policy_version),
    Config: data.config,
    Run: params.unit2 && data.run,
    Flags:
      result.flags.length > 0 &&
      result.flags.map((flag) => h("a.chip.flag", { href: link("table", { run: data.run, flag }) }, flag)),
  };
  return [
    h(".title", badge(data), outdatedMark(data), h("h1", nameOf(data)), group(panel), sides(panel, params)),
    h(
      "dl.facts",
      Object.entries(facts).map(([name, value]) => value && h("div", h("dt", name), h("dd", value))),
    ),
    result.error && error(result, data.error),
    data.problems.map((problem) => h(".notice.error", problem)),
  ];
}

function error({ error_cause: cause, error_category: category }, message) {
  const names = [cause ?? "Error", category].filter(Boolean).join(" · ");
  return h(".notice.error", h("b", names), h("span.muted", " · no reward"), h("pre", message.text));
}

/** The task's rollouts, in every run. */
function group(panel) {
  const members = panel.data.group;
  if (members.length < 2) return null;
  const runs = [...new Set(members.map(({ run }) => run))];
  const square = (member) =>
    cell(member, panel.linkTo(member), member.run === panel.run && member.unit === panel.unit);
  const ofRun = (run) =>
    h(
      ".group",
      runs.length > 1 && h("span.muted", run),
      members.filter((member) => member.run === run).map(square),
    );
  return h("nav.cells", { "aria-label": "Rollouts of this task" }, runs.map(ofRun));
}

function sides({ data, suffix }, params) {
  if (params.unit2) {
    const other = suffix ? {} : { run: params.run2, unit: params.unit2 };
    const href = changed({ ...other, run2: null, unit2: null, at: null, at2: null });
    return h("a.button", { href, class: suffix && "sides" }, "Close");
  }
  const others = data.group.filter(({ run, unit }) => run !== data.run || unit !== data.unit);
  // The most telling partner is one that was graded the other way.
  const partner =
    others.find(({ outcome }) => outcome === (data.outcome === "pass" ? "fail" : "pass")) ?? others[0];
  return (
    partner &&
    h("a.button.sides", { href: changed({ run2: partner.run, unit2: partner.unit }) }, "Side by side")
  );
}

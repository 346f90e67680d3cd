import { h, percent } from "../dom.js";
import { PHASES, compact, count, dollars, duration, fixed, range, share, whole } from "../format.js";
import { link } from "../route.js";

export const GROUPS = { all_pass: "All pass", mixed: "Mixed", all_fail: "All fail" };

function tile(label, value, detail, note, href) {
  return h(
    href ? "a.tile" : ".tile",
    { href },
    h("h2", label),
    h("b", value),
    h("p", detail),
    h("p.muted", note),
  );
}

function around(interval, form) {
  return interval && h("span", { "data-tip": "95% interval, clustered by task" }, range(interval, form));
}

export function tiles(run) {
  const { cost, tokens } = run;
  const parts = Object.entries(run.reward_parts);
  const zeros = run.unrun ? "errors and unrun as 0" : "errors as 0";
  const scored =
    run.score == null
      ? "Nothing was graded"
      : `${whole(run.passed)} of all ${whole(run.rollouts + run.unrun)}, ${zeros}`;
  const errors = run.errors > 0 && link("table", { run: run.name, outcome: "error" });
  const aboutCost = cost?.unpriced_tokens
    ? `${compact(cost.unpriced_tokens)} tokens unpriced`
    : cost?.per_pass && `${dollars(cost.per_pass)} per pass`;
  return h(
    ".tiles",
    tile(
      run.outdated ? "Provisional score" : run.unrun ? "Score so far" : "Score",
      share(run.score),
      around(run.score_interval, share),
      scored,
    ),
    tile(
      "Pass rate",
      share(run.pass_rate),
      around(run.pass_rate_interval, share),
      `${whole(run.passed)} of ${whole(run.graded)} graded`,
    ),
    tile(
      "Mean reward",
      fixed(run.mean_reward),
      around(run.mean_reward_interval, fixed),
      parts.some(([name]) => name !== "task")
        ? parts.map(([name, mean]) => `${name} ${fixed(mean)}`).join(", ")
        : "Over graded rollouts",
    ),
    tile(
      "Errors",
      whole(run.errors),
      `${share(run.errors / run.rollouts)} of rollouts`,
      errors && "They have no reward",
      errors,
    ),
    tokens &&
      tile(
        "Tokens",
        compact(tokens.total),
        `${compact(tokens.mean)} per rollout`,
        `${compact(tokens.max)} at most`,
      ),
    cost && tile("Cost", dollars(cost.total), `${dollars(cost.per_rollout)} per rollout`, aboutCost || null),
  );
}

/** Labelled bars, each a share of `total`. */
function bars(amounts, { total, label = (name) => name, form = whole, kind = (name) => name, href }) {
  total ??= Object.values(amounts).reduce((sum, amount) => sum + amount, 0);
  const row = ([name, amount]) =>
    h(
      href ? "a.amount" : ".amount",
      { href: href?.(name) },
      h("span.label", { title: label(name) }, label(name)),
      h("span.track", h("i", { class: kind(name), style: { width: percent(amount / total) } })),
      h("span.number", form(amount)),
      h("span.number.muted", `${Math.round((amount / total) * 100)}%`),
    );
  return total > 0 && Object.entries(amounts).map(row);
}

export function breakdowns(run) {
  const filtered = (amounts, filter, kind) =>
    bars(amounts, {
      total: run.rollouts,
      kind: () => kind,
      href: (name) => link("table", { run: run.name, [filter]: name }),
    });
  const section = (title, rows) => rows?.length > 0 && [h("h2", title), h(".amounts", rows)];
  const phases = Object.fromEntries(
    Object.entries(run.seconds_by_phase).filter(([, seconds]) => seconds > 0),
  );
  const kinds = Object.entries(run.tokens_by_role).flatMap(([role, tokens]) =>
    Object.entries(tokens).map(([kind, n]) => [
      `${role === "policy" ? "" : `${role} `}${kind.replace("_", " ")}`,
      n,
    ]),
  );
  const groups = bars(run.groups, {
    label: (kind) => GROUPS[kind],
    form: (n) => count(n, "task"),
    href: (kind) => link("overview", { run: run.name, kind }),
  });
  const columns = [
    [
      section("Groups", run.pass_at_k[2] != null && groups),
      section("Stop reasons", filtered(run.stop_reasons, "stop", "neutral")),
    ],
    [
      section("Errors", filtered(run.errors_by_cause, "cause", "error")),
      section("Flags", filtered(run.flags, "flag", "flagged")),
    ],
    [section("Where the time went", bars(phases, { label: (name) => PHASES[name], form: duration }))],
    [
      section(
        "Tokens",
        bars(Object.fromEntries(kinds.filter(([, n]) => n)), { form: compact, kind: () => "neutral" }),
      ),
    ],
  ];
  return h(
    ".cards",
    columns.filter((sections) => sections.some(Boolean)).map((sections) => h("section.card", sections)),
  );
}

// The local backend gives each rollout a directory of its own, which is no choice of the model.
const OWN_DIRECTORY = /\/mimoagent-\w+/g;

/** The first step of each thread at which the two did different things: `[]` if there is none. */
export function firstDifference(...threads) {
  const [left, right] = threads.map((thread) => thread.items.filter((item) => item.type === "step"));
  const action = (step) =>
    step &&
    JSON.stringify(
      step.calls.length ? step.calls.map((call) => [call.name, call.arguments]) : step.parts,
    ).replace(OWN_DIRECTORY, "");
  for (let at = 0; at < Math.max(left.length, right.length); at++) {
    if (action(left[at]) !== action(right[at])) return [left[at], right[at]];
  }
  return [];
}

// The loss mask tab: each training sequence as a strip, and one reply's tokens.

import { fill, h, percent } from "../dom.js";
import { count, share, whole } from "../format.js";
import { card, legend } from "../parts.js";

const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);
const trained = (sequence) => sum(sequence.replies.map((reply) => reply.ids.length));

export function masks({ sequences, merges, errors }, memory, panel) {
  const faults = [...new Set(errors)].map((error) => h(".notice.error", h("b", "Not trainable: "), error));
  if (!sequences.length) return h(".stack", faults);
  const replies = sequences.flatMap((sequence) => sequence.replies);
  const [detail, buttons] = [h("div"), new Map()];
  const choose = (reply) => {
    memory.set("reply", reply.item);
    for (const [each, button] of buttons) button.setAttribute("aria-pressed", each === reply);
    fill(detail, tokens(reply, panel));
  };
  const strip = (sequence) => {
    const button = (reply) => {
      const tip = `${count(reply.ids.length, "sampled token")} from position ${whole(reply.start)}`;
      const style = {
        left: percent(reply.start / sequence.length),
        width: percent(reply.ids.length / sequence.length),
      };
      buttons.set(
        reply,
        h("button.model", {
          style,
          "data-tip": tip,
          "aria-label": tip,
          "data-key": reply.item,
          onclick: () => choose(reply),
        }),
      );
      return buttons.get(reply);
    };
    const sizes = `${whole(trained(sequence))} of ${count(sequence.length, "token")} trained on (${share(trained(sequence) / sequence.length)})`;
    return h(
      ".sequence",
      h("p", h("b", sequence.segment), h("span.muted", ` · ${sizes}`)),
      h(".strip", sequence.replies.map(button)),
    );
  };
  const key = legend([
    ["model", "Sampled by the policy: mask 1"],
    ["context", "Prompts and tool results: mask 0"],
  ]);
  const overview = card(
    [count(sequences.length, "training sequence"), h("span.aside", key)],
    sequences.map(strip),
    merging(merges),
  );
  choose(replies.find((reply) => reply.item === memory.get("reply")) ?? replies[0]);
  return h(".stack", faults, overview, detail);
}

function merging({ turns, merged, first_difference: first }) {
  const where =
    first &&
    ` The first that did not is message ${first.message} of ${first.segment}, whose prompt differs from token ${whole(first.position)} on, within an earlier ${first.within}.`;
  return (
    turns > 0 &&
    h("p.muted", `${whole(merged)} of ${count(turns, "later turn")} extended the sequence before.`, where)
  );
}

function tokens({ ids, logprobs, start, text, item }, panel) {
  const token = (id, at) => {
    const probability = Math.exp(logprobs[at]);
    const tip = `Position ${whole(start + at)}\nlogprob ${logprobs[at].toFixed(4)} (${share(probability)})`;
    return h("span", { "data-tip": tip, style: { "--surprise": percent((1 - probability) * 0.6) } }, id);
  };
  const title = `${count(ids.length, "sampled token")}, mean logprob ${(sum(logprobs) / ids.length).toFixed(3)}`;
  return card(
    [title, h("span.aside", panel.itemLink(item, "Show in the conversation"))],
    text && h("p.prose", text),
    h(".tokens", ids.map(token)),
    h("p.muted", "These are token ids. The stronger the colour, the less likely the token was."),
  );
}

// The loss mask tab: each training sequence as a strip of blocks, and what the chosen block holds.

import { fill, h, percent } from "../dom.js";
import { count, share, whole } from "../format.js";
import { card, legend } from "../parts.js";
import { drawItem } from "./items.js";

const EXPLANATIONS = {
  "no result": "The rollout has not finished, so it has no reward.",
  "no reward": "Only an export with --keep-ungraded takes such a rollout.",
  not_trainable: "A call of the policy lacks its exact token ids.",
  secret_masked: "A secret was masked, so what is saved differs from what the model saw.",
};

const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);
const isReply = (block) => Boolean(block.ids);
const keyOf = (block) => `${block.segment}:${block.messages}:${block.start}`;
const sizeOf = (block) => count(block.size, isReply(block) ? "sampled token" : "context token");

export function masks({ left_out: reason, details, sequences, merges, items }, memory, panel) {
  if (reason) {
    return h(
      ".notice.left-out",
      h("p", h("b", "Left out of the export: "), reason),
      h("p", EXPLANATIONS[reason]),
      details.map((detail) => h("p.muted", detail)),
    );
  }
  const blocks = sequences.flatMap((sequence) => sequence.blocks);
  const [detail, buttons] = [h(".stack"), new Map()];
  const choose = (block) => {
    memory.set("block", keyOf(block));
    for (const [each, button] of buttons) button.setAttribute("aria-pressed", each === block);
    const own = items[block.segment].slice(...block.messages);
    fill(detail, words(block, own, memory, panel), isReply(block) && tokens(block));
  };
  const button = (block, length) => {
    const tip = `${sizeOf(block)} from position ${whole(block.start)}`;
    const attributes = {
      class: isReply(block) ? "model" : "context",
      style: { left: percent(block.start / length), width: percent(block.size / length) },
      "data-tip": tip,
      "aria-label": tip,
      "data-key": keyOf(block),
      onclick: () => choose(block),
    };
    return buttons.set(block, h("button", attributes)).get(block);
  };
  const strip = ({ segment, length, blocks: own }) => {
    const trained = sum(own.filter(isReply).map((block) => block.size));
    const sizes = `${whole(trained)} of ${count(length, "token")} trained on (${share(trained / length)})`;
    return h(
      ".sequence",
      h("p", h("b", segment), h("span.muted", ` · ${sizes}`)),
      h(
        ".strip",
        own.map((block) => button(block, length)),
      ),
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
    details.length > 0 && h("p.muted", `Segments that the export leaves out: ${details.join("; ")}.`),
  );
  choose(blocks.find((block) => keyOf(block) === memory.get("block")) ?? blocks.find(isReply));
  return h(".stack", overview, detail);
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

function words(block, items, memory, panel) {
  const title = `${sizeOf(block)} from position ${whole(block.start)}: mask ${isReply(block) ? 1 : 0}`;
  const options = { memory, find: "", withResults: false };
  const besides = block.start
    ? "the chat template's markers"
    : "the tools' definitions and the chat template's markers";
  return card(
    [title, h("span.aside", items.length > 0 && panel.itemLink(items.at(-1).id, "Show in the conversation"))],
    h(
      ".words",
      items.map((item) => drawItem(item, options)),
    ),
    !isReply(block) && h("p.muted", `The count includes ${besides}.`),
  );
}

function tokens({ ids, logprobs, start }) {
  const token = (id, at) => {
    const probability = Math.exp(logprobs[at]);
    const tip = `Position ${whole(start + at)}\nlogprob ${logprobs[at].toFixed(4)} (${share(probability)})`;
    return h("span", { "data-tip": tip, style: { "--surprise": percent((1 - probability) * 0.6) } }, id);
  };
  return card(
    ["Token ids", h("span.aside", `mean logprob ${(sum(logprobs) / ids.length).toFixed(3)}`)],
    h(".tokens", ids.map(token)),
    h("p.muted", "The stronger the colour, the less likely the token was."),
  );
}

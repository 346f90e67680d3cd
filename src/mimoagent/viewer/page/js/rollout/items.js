// Draws the items of a thread. `options` has the folds' `memory`, `open`, the text to `find`, and `itemLink`.

import { disclosure, h } from "../dom.js";
import { compact, count, duration, json, whole } from "../format.js";
import { content, contains, folded, styled } from "./text.js";

const ROLES = {
  system: "System",
  developer: "Developer",
  user: "User",
  assistant: "Assistant",
  tool: "Tool result",
};
const THREADS = {
  subagent: "Subagent",
  summary: "Summary",
  side_call: "Side call",
  judge: "Judge",
  user: "Simulated user",
  side: "Side call",
};
const TRIGGERS = {
  model: "the model asked for it",
  automatic: "the context was filling up",
  overflow: "the context overflowed",
};
const CUTS = { length: "cut at the output limit", content_filter: "cut by a content filter" };
const SHORT_VALUE = 80;

const keyed = (options, key) => ({ ...options, key });

/** The items directly within an item. */
export function children(item) {
  return item.type === "thread" ? item.items : (item.calls ?? []).flatMap((call) => call.threads);
}

export function matches(item, find) {
  const calls = (all) =>
    (all ?? []).flatMap((call) => [call.name, ...argumentsOf(call).flat(), ...texts(call.result)]);
  const texts = (message) =>
    message
      ? [
          message.reasoning,
          ...(message.parts ?? []).map((part) => part.text ?? json(part.other)),
          ...calls(message.calls),
          ...calls(message.nested),
        ]
      : [];
  return (
    texts(item).some((text) => text && contains(text, find)) ||
    children(item).some((child) => matches(child, find))
  );
}

export function drawItem(item, options) {
  const element = DRAW[item.type](item, keyed(options, item.id));
  element.dataset.id = item.id;
  return element;
}

const DRAW = { message, step, thread, rewrite, carried };

function message(item, options) {
  const isSetting = item.role === "system" || item.role === "developer";
  return h(
    "section.item.message",
    { class: item.role === "user" && "user" },
    h("header", h("b", ROLES[item.role] ?? item.role), marks(item)),
    body(item, options, isSetting ? 2 : 14),
  );
}

function step(item, options) {
  const { usage } = item;
  const read = usage.input_tokens + usage.cache_read_tokens + usage.cache_creation_tokens;
  const facts = [
    item.seconds != null && duration(item.seconds),
    read > 0 && `${compact(read)} in`,
    usage.output_tokens > 0 && `${compact(usage.output_tokens)} out`,
  ];
  const tip = Object.entries(usage)
    .map(([name, n]) => `${name}: ${whole(n)}`)
    .join("\n");
  const warnings = [
    CUTS[item.finish],
    item.waited > 0 && `waited ${duration(item.waited)} for the endpoint`,
    item.capture_error && `not trainable: ${item.capture_error}`,
  ];
  const isEmpty = !item.calls.length && !item.parts.some((part) => part.text?.trim() !== "");
  return h(
    "section.item.step",
    h(
      "header",
      options.itemLink(item.id, `Step ${item.number}`),
      h("span.muted", { "data-tip": tip || null }, facts.filter(Boolean).join(" · ")),
      warnings.map((text) => text && h("span.chip.warning", text)),
    ),
    body(item, options, 30),
    isEmpty && h("p.muted", "The reply has no text and no call."),
  );
}

function body(item, options, lines) {
  return [
    item.reasoning &&
      h(
        ".reasoning",
        h("span.label", "Reasoning"),
        folded(".prose", item.reasoning, keyed(options, `${item.id}/reasoning`), 5, 0),
      ),
    content(".prose", item.parts, options, lines, 0),
    item.calls.map((each, at) => call(each, keyed(options, `${item.id}/call${at}`))),
    nested(item, options),
  ];
}

const marks = (item) =>
  item.marks.map((mark) => h("span.chip", { class: mark !== "hint" && "warning" }, mark));

/** Names and values, or one nameless value if the call's arguments are no JSON object. */
function argumentsOf({ arguments: given }) {
  try {
    const parsed = typeof given === "string" ? JSON.parse(given) : given;
    if (parsed.constructor === Object)
      return Object.entries(parsed).map(([name, value]) => [name, json(value)]);
  } catch {
    // Free-form input, or malformed: it is shown as the model wrote it.
  }
  return [["", json(given)]];
}

function argument([name, value], options) {
  const kind = /^old_?str/i.test(name) ? ".removed" : /^new_?str/i.test(name) ? ".added" : "";
  const isShort = !kind && value.length < SHORT_VALUE && !value.includes("\n");
  return h(
    ".argument",
    { class: isShort && "short" },
    name && h("span.label", styled({ text: name }, options.find)),
    folded(`pre${kind}`, value, keyed(options, `${options.key}/${name}`)),
  );
}

function call(given, options) {
  const { result } = given;
  const shown = result && content("pre", result.parts, keyed(options, `${options.key}/result`));
  const output = shown?.some(Boolean)
    ? shown
    : h("span.muted", result ? "No output" : options.isRunning ? "Running…" : "No result was recorded");
  const header = h(
    "header",
    h("b", styled({ text: given.name }, options.find)),
    result && marks(result),
    result?.seconds != null && h("span.muted", duration(result.seconds)),
  );
  return h(
    ".call",
    { class: result?.marks.length > 0 && "troubled" },
    h(
      ".request",
      header,
      argumentsOf(given).map((entry) => argument(entry, options)),
    ),
    options.withResults !== false && h(".result", output),
    given.threads.map((each) => drawItem(each, options)),
    result && nested(result, options),
  );
}

function nested({ nested: calls }, options) {
  if (!calls) return null;
  const settings = {
    memory: options.memory,
    key: `${options.key}/nested`,
    open: options.open || options.find !== "",
  };
  const build = () => calls.map((each, at) => call(each, keyed(options, `${settings.key}${at}`)));
  return disclosure(".thread", settings, `${count(calls.length, "call")} made by the script`, build);
}

function thread(item, options) {
  const kind =
    THREADS[item.reason] ?? THREADS[item.role] ?? (item.reason ? `Branch (${item.reason})` : "Agent");
  const summary = [h("b", kind), " ", item.id, h("span.muted", ` · ${count(item.steps, "step")}`)];
  const open = options.open || (options.find !== "" && matches(item, options.find));
  const build = () => item.items.map((child) => drawItem(child, options));
  return disclosure(".item.thread", { memory: options.memory, key: item.id, open }, summary, build);
}

function rewrite({ reason, trigger, id }) {
  const what = reason === "compaction" ? "Compaction" : `New segment (${reason})`;
  return h(
    ".item.rewrite",
    h(
      "span",
      h("b", what),
      TRIGGERS[trigger] && `: ${TRIGGERS[trigger]}`,
      `. From here the model sees only what follows (${id}).`,
    ),
  );
}

function carried({ count: number, previews }, options) {
  const preview = ([role, text]) => h("p.preview", h("span.label", ROLES[role] ?? role), text);
  const more = number > previews.length && h("p.muted", `and ${whole(number - previews.length)} more`);
  return disclosure(".item.carried", options, `${count(number, "earlier message")} carried over`, () => [
    previews.map(preview),
    more,
  ]);
}

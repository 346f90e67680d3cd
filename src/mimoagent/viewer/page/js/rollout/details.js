// The log and details tabs.

import { fileLink } from "../api.js";
import { disclosure, h } from "../dom.js";
import { compact, hasResult, json } from "../format.js";
import { card, empty } from "../parts.js";
import { styled } from "./text.js";

const rawFile = ({ run, unit }, name, label = name) =>
  h("a", { href: fileLink(run, unit, name), target: "_blank" }, label);

export function log({ text, spans, skipped }, memory, panel) {
  if (!text) return empty("No log", "This rollout has no instance.log.");
  const cut =
    skipped > 0 &&
    h(
      "p.notice",
      `The first ${compact(skipped)} bytes are left out. `,
      rawFile(panel, "instance.log", "Open the whole log."),
    );
  return h(".stack", cut, h("pre.block", { class: spans && "terminal" }, styled({ text, spans })));
}

export function details(data, memory) {
  const { trajs, ...result } = data.result;
  const tool = (schema, at) => {
    const { name, description, ...rest } = schema[schema.type] ?? schema;
    return disclosure("", { memory, key: `tool${at}` }, h("code", String(name)), () => [
      h("p.prose", String(description ?? "")),
      h("pre.block", json(rest)),
    ]);
  };
  const tools = data.threads[0]?.tools ?? [];
  return h(
    ".stack",
    data.files.length > 0 &&
      card(
        ["Files", h("span.aside", result.directory)],
        h(
          ".chips",
          data.files.map((name) => h("span.chip", rawFile(data, name))),
        ),
      ),
    tools.length > 0 && card("Tools", tools.map(tool)),
    Object.keys(data.settings).length > 0 && card("Config", h("pre.block", json(data.settings))),
    hasResult(data) && card("Result", h("pre.block", json(result))),
  );
}

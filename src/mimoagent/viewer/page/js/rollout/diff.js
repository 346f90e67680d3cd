// The patch tab: a unified diff, file by file.

import { disclosure, h } from "../dom.js";
import { count } from "../format.js";
import { empty } from "../parts.js";

const HUNK = /^@@ -(\d+)(?:,(\d+))? \+(\d+)(?:,(\d+))? @@/;
const NOTES = [
  [/^new file/, "new"],
  [/^deleted file/, "deleted"],
  [/^new mode (.*)/, "mode $1"],
  [/^(rename|copy) from (.*)/, "from $2"],
  [/^(GIT binary patch|Binary files).*/, "binary"],
];
const MOST_OPEN_LINES = 1500;

/** It goes by the hunks' counts, since a removed line can look like a file's header. */
export function parsePatch(text) {
  const files = [];
  let file, old, fresh;
  let [oldLeft, freshLeft] = [0, 0];
  const begin = (name) => files.push((file = { name, notes: [], lines: [], added: 0, removed: 0 }));
  for (const line of typeof text === "string" ? text.split("\n") : []) {
    const hunk = line.match(HUNK);
    if (file && line.startsWith("\\")) {
      file.lines.push({ kind: "remark", text: line.slice(2) });
    } else if ((oldLeft > 0 || freshLeft > 0) && /^([-+ ]|$)/.test(line)) {
      const kind = line[0] === "+" ? "added" : line[0] === "-" ? "removed" : "context";
      const row = { kind, text: line.slice(1) };
      if (kind !== "added") [row.old, oldLeft] = [old++, oldLeft - 1];
      if (kind !== "removed") [row.fresh, freshLeft] = [fresh++, freshLeft - 1];
      if (kind !== "context") file[kind]++;
      file.lines.push(row);
    } else if (line.startsWith("diff --git ")) {
      begin(fileName(line.match(/ ("?b\/.*)$/)?.[1] ?? line));
    } else if (line.startsWith("--- ")) {
      if (!file || file.lines.length) begin(fileName(line.slice(4)));
    } else if (file && line.startsWith("+++ ")) {
      if (line !== "+++ /dev/null") file.name = fileName(line.slice(4));
    } else if (file && hunk) {
      [old, oldLeft, fresh, freshLeft] = [hunk[1], hunk[2] ?? 1, hunk[3], hunk[4] ?? 1].map(Number);
      file.lines.push({ kind: "hunk", text: line });
    } else if (file) {
      for (const [pattern, note] of NOTES)
        if (pattern.test(line)) file.notes.push(line.match(pattern)[0].replace(pattern, note));
    }
  }
  return files;
}

/** Git quotes an unusual name, with its UTF-8 bytes in octal. */
function fileName(written) {
  const decode = (escapes) =>
    new TextDecoder().decode(Uint8Array.from(escapes.slice(1).split("\\"), (octal) => parseInt(octal, 8)));
  const name = written.startsWith('"')
    ? written.replace(/^"|"\t?$/g, "").replace(/(\\[0-7]{3})+/g, decode)
    : written.split("\t")[0];
  return name.replace(/^[ab]\//, "");
}

export function patch({ extra, outcome }, memory) {
  const { model_patch: text, model_patch_error: error } = extra;
  if (error) return h(".notice.error", h("b", "The patch could not be taken"), h("pre", String(error)));
  if (typeof text !== "string")
    return empty(
      "No patch",
      outcome === "running"
        ? "It is taken when the agent has finished."
        : "The rollout ended before one was taken.",
    );
  if (!text.trim()) return empty("The patch is empty", "The agent changed nothing in a repository.");
  const files = parsePatch(text);
  let budget = MOST_OPEN_LINES;
  const draw = (file, at) => {
    const open = file.lines.length > 0 && file.lines.length <= budget;
    if (open) budget -= file.lines.length;
    const counts = h("span.changes", h("span.plus", `+${file.added}`), h("span.minus", `−${file.removed}`));
    const summary = [h("b", file.name), file.notes.map((note) => h("span.chip", note)), counts];
    return disclosure(".file", { memory, key: `file${at}`, open }, summary, () =>
      file.lines.length ? lines(file.lines) : h("p.muted", "No lines to show."),
    );
  };
  return files.length
    ? h(".stack", h("p.muted", `${count(files.length, "file")} changed`), files.map(draw))
    : h("pre.block", text);
}

function lines(rows) {
  const partners = pairs(rows);
  const row = (line) =>
    h(
      "tr",
      { class: line.kind },
      h("td.line", line.old),
      h("td.line", line.fresh),
      h("td.code", emphasised(line.text, partners.get(line))),
    );
  return h("table.diff", h("colgroup", h("col"), h("col")), h("tbody", rows.map(row)));
}

/** Where as many lines were added as were removed, each one's counterpart. */
function pairs(rows) {
  const partners = new Map();
  const kinds = rows.map(({ kind }) => (kind === "removed" ? "-" : kind === "added" ? "+" : " ")).join("");
  for (const { 1: removed, 2: added, index } of kinds.matchAll(/(?<!-)(-+)(\+*)/g)) {
    for (let at = index; removed.length === added.length && at < index + removed.length; at++) {
      const [before, after] = [rows[at], rows[at + removed.length]];
      partners.set(before, after.text).set(after, before.text);
    }
  }
  return partners;
}

function emphasised(text, other) {
  if (other == null) return text;
  const [own, its] = [[...text], [...other]];
  const most = Math.min(own.length, its.length);
  let [start, end] = [0, 0];
  while (start < most && own[start] === its[start]) start++;
  while (start + end < most && own.at(-1 - end) === its.at(-1 - end)) end++;
  const piece = (from, to) => own.slice(from, to).join("");
  return start + end
    ? [piece(0, start), h("em", piece(start, own.length - end)), piece(own.length - end)]
    : text;
}

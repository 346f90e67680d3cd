// What a model or a task wrote: folded when long, with a terminal's colours, and never as markup.

import { fill, h } from "../dom.js";
import { count, json } from "../format.js";

const CHARS_PER_LINE = 160;
const SHOWN_MEDIA = {
  image: /^data:image\/(png|jpeg|gif|webp);base64,/,
  audio: /^data:audio\/[\w.+-]+;base64,/,
  video: /^data:video\/[\w.+-]+;base64,/,
};

const pattern = (find) => new RegExp(find.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"), "giu");

export const contains = (text, find) => pattern(find).test(text);

/** Nodes for `text` from `from` to `to`. A match may cross colours: then each of its pieces is a mark. */
export function styled({ text, spans }, find = "", from = 0, to = text.length) {
  const matches = find
    ? [...text.matchAll(pattern(find))].map((match) => [match.index, match.index + match[0].length])
    : [];
  let [start, next] = [0, 0];
  return (spans ?? [[text]]).map(([piece, style]) => {
    const nodes = [];
    const end = Math.min(to, start + piece.length);
    for (let at = Math.max(from, start); at < end;) {
      while (matches[next]?.[1] <= at) next++;
      const [first, last] = matches[next] ?? [end, end];
      const until = Math.min(end, at < first ? first : last);
      const part = text.slice(at, until);
      nodes.push(at < first ? part : h("mark", { class: at === first && "first" }, part));
      at = until;
    }
    start += piece.length;
    return style && nodes.length ? h("span", { style }, nodes) : nodes;
  });
}

/** Where `lines` lines end, counting a very long one as several. */
function headEnd(text, lines) {
  let at = -1;
  while (lines-- > 0 && at < text.length) {
    const next = text.indexOf("\n", at + 1);
    at = Math.min(next < 0 ? text.length : next, at + 1 + CHARS_PER_LINE);
  }
  return at;
}

function tailStart(text, lines) {
  let at = text.length;
  while (lines-- > 0 && at > 0) at = Math.max(text.lastIndexOf("\n", at - 1), at - 1 - CHARS_PER_LINE);
  return Math.min(at + 1, text.length);
}

/** Text that shows its first `head` and last `tail` lines until it is unfolded.
 * It is a string, or what the server made of a terminal's output: its `text`, and its styled `spans` if any. */
export function folded(selector, given, { memory, key, find = "", open = false }, head = 8, tail = 6) {
  const { text: whole, spans } = typeof given === "string" ? { text: given } : given;
  let end = whole.length;
  while (whole[end - 1] === "\n") end--;
  const text = whole.slice(0, end);
  const stretch = (from, to) => styled({ text, spans }, find, from, to);
  const element = h(selector, { class: spans && "terminal" });
  const draw = (isOpen) => {
    if (headEnd(text, head + tail + 4) >= text.length) return fill(element, stretch());
    if (isOpen) return fill(element, stretch(), toggle("Fold", false));
    const [from, to] = [headEnd(text, head), tailStart(text, tail)];
    const hidden = text.slice(from, to).trim();
    const lines = hidden.split("\n").length;
    const size = lines > 1 ? count(lines, "more line") : count(hidden.length, "more character");
    return fill(element, stretch(0, from), toggle(`⋯ ${size}`, true), stretch(to));
  };
  const toggle = (label, opens) => {
    const onclick = () => {
      memory.set(key, opens);
      draw(opens);
      element.querySelector("button").focus({ preventScroll: opens });
    };
    return h("button.fold", { onclick, "aria-expanded": String(!opens) }, label);
  };
  draw(memory.get(key) ?? (open || (find !== "" && contains(text, find))));
  return element;
}

/** A message's content. Media is shown only if the message holds it: nothing is fetched. */
export function content(selector, parts, options, head, tail) {
  return parts.map((part, at) => {
    if (part.media != null) return media(part.media, options, at);
    const text = part.text ?? json(part.other);
    return (
      text.trim() !== "" &&
      folded(selector, { ...part, text }, { ...options, key: `${options.key}/${at}` }, head, tail)
    );
  });
}

function media(url, options, at) {
  if (SHOWN_MEDIA.image.test(url)) {
    const onclick = ({ currentTarget }) => currentTarget.classList.toggle("large");
    return h(
      "button.picture",
      { onclick, "aria-label": "Enlarge the image" },
      h("img", { src: url, alt: "An image that the model was shown", loading: "lazy" }),
    );
  }
  const kind = ["audio", "video"].find((name) => SHOWN_MEDIA[name].test(url));
  if (kind) return h(kind, { src: url, controls: true, preload: "none" });
  return folded("pre.muted", `Not loaded: ${url}`, { ...options, key: `${options.key}/${at}` }, 1, 0);
}

// What a model or a task wrote: folded when long, with a terminal's colours, and never as markup.

import { fill, h } from "../dom.js";
import { count, json } from "../format.js";

const CHARS_PER_LINE = 160;
const STYLE_CODE = /\x1b\[([\d;]*)m/;
const COLOURS = ["", "red", "green", "yellow", "blue", "magenta", "cyan", ""];
const SHOWN_MEDIA = {
  image: /^data:image\/(png|jpeg|gif|webp);base64,/,
  audio: /^data:audio\/[\w.+-]+;base64,/,
  video: /^data:video\/[\w.+-]+;base64,/,
};

export function contains(text, find) {
  return text.toLowerCase().includes(find.toLowerCase());
}

function marked(text, find) {
  if (!find) return text;
  const pattern = new RegExp(`(${find.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&")})`, "i");
  return text.split(pattern).map((piece, at) => (at % 2 ? h("mark", piece) : piece));
}

export function styled(text, find) {
  let colour = "";
  return text.split(STYLE_CODE).map((piece, at) => {
    if (at % 2 === 0)
      return colour ? h("span", { class: `ansi-${colour}` }, marked(piece, find)) : marked(piece, find);
    for (const code of piece
      .replace(/[34]8;(5;\d+|2(;\d+){3})/g, "39")
      .split(";")
      .map(Number)) {
      if (code === 0 || code === 39) colour = "";
      else if (/^[39][0-7]$/.test(code)) colour = COLOURS[code % 10];
    }
    return null;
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

/** Text that shows its first `head` and last `tail` lines until it is unfolded. */
export function folded(selector, whole, { memory, key, find = "", open = false }, head = 8, tail = 6) {
  const text = whole.replace(/\n+$/, "");
  if (headEnd(text, head + tail + 4) >= text.length) return h(selector, styled(text, find));
  const element = h(selector);
  const draw = (isOpen) => {
    if (isOpen) return fill(element, styled(text, find), toggle("Fold", false));
    const [from, to] = [headEnd(text, head), tailStart(text, tail)];
    const hidden = text.slice(from, to).trim();
    const lines = hidden.split("\n").length;
    const size = lines > 1 ? count(lines, "more line") : count(hidden.length, "more character");
    return fill(
      element,
      styled(text.slice(0, from), find),
      toggle(`⋯ ${size}`, true),
      styled(text.slice(to), find),
    );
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
      text.trim() !== "" && folded(selector, text, { ...options, key: `${options.key}/${at}` }, head, tail)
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

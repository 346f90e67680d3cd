// The Find box of a conversation: it counts the marked matches, and goes from one to the next.

import { fill, h } from "../dom.js";
import { whole } from "../format.js";
import { searchBox, setUnlessTyping } from "../parts.js";
import { changed, replace } from "../route.js";

export class Finder {
  #box = searchBox("Find", (find) => replace(changed({ find, at: null })));
  #tally = h("span.muted", { role: "status" });
  #arrows = h("span", this.#arrow("↑", "Previous match (N)", -1), this.#arrow("↓", "Next match (n)", 1));
  element = h(".finder", this.#box, this.#tally, this.#arrows);
  #conversation;
  #find = "";
  #at = 0;

  constructor(conversation) {
    this.#conversation = conversation;
  }

  focus() {
    this.#box.focus();
    this.#box.select();
  }

  /** Goes to the first match if the text is new, or to the first within `revealed`. */
  update(find, revealed) {
    setUnlessTyping(this.#box, find);
    const isNew = find !== this.#find;
    const within = revealed ? this.#matches().findIndex((match) => revealed.contains(match)) : -1;
    this.#find = find;
    if (isNew || within >= 0) this.#at = Math.max(0, within);
    this.#mark(within >= 0 || (isNew && !revealed));
  }

  move(by) {
    this.#at += by;
    this.#mark(true);
  }

  #arrow(sign, label, by) {
    return h("button.icon", { onclick: () => this.move(by), "aria-label": label, "data-tip": label }, sign);
  }

  #matches() {
    return [...this.#conversation.element.querySelectorAll("mark.first")];
  }

  #mark(scrolls) {
    const matches = this.#matches();
    this.#at = matches.length ? (this.#at + matches.length) % matches.length : 0;
    const marks = [...this.#conversation.element.querySelectorAll("mark")];
    let number = -1;
    for (const mark of marks) {
      if (mark.classList.contains("first")) number++;
      mark.classList.toggle("current", number === this.#at);
    }
    const tally =
      matches.length > 1 ? `${whole(this.#at + 1)} of ${whole(matches.length)} matches` : "1 match";
    fill(this.#tally, this.#find && (matches.length ? tally : "No match"));
    this.#arrows.hidden = !matches.length;
    if (!scrolls || !matches.length) return;
    // The reader may have folded the thread that it is in.
    for (let around = matches[this.#at]; (around = around.parentElement.closest("details"));)
      around.open = true;
    this.#conversation.scrollTo(matches[this.#at], "center");
  }
}

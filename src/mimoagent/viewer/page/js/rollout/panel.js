// A rollout: its heading, timeline and tabs. It follows the rollout for as long as it is shown.

import { Feed } from "../api.js";
import { fill, h, redraw } from "../dom.js";
import { badge, failure, loading, rolloutLink } from "../parts.js";
import { changed, replace } from "../route.js";
import { Conversation } from "./conversation.js";
import { details, log } from "./details.js";
import { parsePatch, patch } from "./diff.js";
import { Finder } from "./finder.js";
import { grade } from "./grade.js";
import { heading } from "./heading.js";
import { masks } from "./masks.js";
import { timeline } from "./timeline.js";

const NEAR_THE_END = 80;
const HEADING_GONE = 50;

// A tab with a `question` draws the server's answer to it; the others draw the rollout.
const TABS = {
  conversation: { title: "Conversation" },
  patch: { title: "Patch", draw: patch, note: (data) => changes(data.extra.model_patch) },
  grade: { title: "Grade", draw: grade },
  log: { title: "Log", draw: log, question: "log" },
  details: { title: "Details", draw: details },
  mask: { title: "Loss mask", draw: masks, question: "masks", when: (data) => data.captured },
};

function changes(text) {
  const files = parsePatch(text);
  const total = (name) => files.reduce((sum, file) => sum + file[name], 0);
  return (
    total("added") + total("removed") > 0 &&
    h("span.changes", h("span.plus", `+${total("added")}`), h("span.minus", `−${total("removed")}`))
  );
}

export class Panel {
  element = h("article.panel", { tabindex: -1 }, loading());
  conversation = new Conversation(this.element);
  finder = new Finder(this.conversation);
  data;
  #heading = h("header.heading");
  #timeline = h("div");
  #tabLinks = h("nav.tabs");
  #reminder = h("span.reminder");
  #difference = h("span");
  #tabbar = h(".tabbar", this.#tabLinks, this.#reminder, this.#difference, this.finder.element);
  #resizes = new ResizeObserver(() => {
    this.#measure();
    this.conversation.settle();
  });
  #body = h(".tab");
  #memory = new Map();
  #feed = new Feed(
    "rollout",
    (data) => this.#receive(data),
    (message) => this.#fail(message),
  );
  #tabFeed;
  #params;
  #shown = {};

  /** `suffix` ends the names of this panel's own parameters in the URL. */
  constructor(run, unit, suffix, onData) {
    Object.assign(this, { run, unit, suffix, onData });
    this.#feed.ask({ run, unit });
    this.#resizes.observe(this.#tabbar);
    this.element.addEventListener("keydown", ({ key, shiftKey, target }) => {
      if (key === "Enter" && target === this.element) this.finder.move(shiftKey ? -1 : 1);
    });
    this.element.addEventListener("scroll", () =>
      this.#reminder.classList.toggle("shown", this.element.scrollTop > HEADING_GONE),
    );
  }

  get tabs() {
    return Object.keys(TABS).filter((name) => this.data && (TABS[name].when?.(this.data) ?? true));
  }

  update(params) {
    this.#params = params;
    if (this.data) this.#draw();
  }

  remove() {
    this.#feed.stop();
    this.#tabFeed?.stop();
    this.#resizes.disconnect();
    this.element.remove();
  }

  neighbour(by) {
    const group = this.data?.group ?? [];
    return group[group.findIndex(({ run, unit }) => run === this.run && unit === this.unit) + by];
  }

  linkTo({ run, unit }) {
    return changed({ [`run${this.suffix}`]: run, [`unit${this.suffix}`]: unit, [`at${this.suffix}`]: null });
  }

  /** A click goes to the item within this panel. Copied, the link opens the rollout alone, at that item. */
  itemLink(id, label) {
    const onclick = (event) => {
      if (event.ctrlKey || event.metaKey || event.shiftKey) return;
      event.preventDefault();
      this.#jump(id);
    };
    return h("a", { href: rolloutLink(this, { at: id }), onclick }, label);
  }

  markDifference(found) {
    this.conversation.markDifference(found?.step?.id);
    if (!found || !this.suffix) return fill(this.#difference); // the left side has Find in its place
    const [left, right] = found.both;
    const href = changed({ tab: null, find: null, at: left?.id, at2: right?.id });
    fill(
      this.#difference,
      left || right
        ? h("a", { href }, `They part at step ${(left ?? right).number}`)
        : "They take the same steps",
    );
  }

  /** The tabs stay at the top, and take more lines in a narrow panel. What is scrolled to stops below them. */
  #measure() {
    this.element.style.setProperty("--tabbar", `${this.#tabbar.offsetHeight}px`);
  }

  #fail(message) {
    this.data = undefined;
    this.#shown = {};
    fill(this.element, failure(message));
  }

  #receive(data) {
    const { element } = this;
    const isAtTheEnd = element.scrollHeight - element.scrollTop - element.clientHeight < NEAR_THE_END;
    const follows = this.data?.outcome === "running" && isAtTheEnd && this.#shown.tab === "conversation";
    if (!this.data) fill(element, this.#heading, this.#timeline, this.#tabbar, this.#body);
    this.data = data;
    fill(this.#reminder, badge(data), " ", data.unit);
    fill(
      this.#timeline,
      timeline(data, (id) => this.#jump(id)),
    );
    this.#draw();
    if (follows) element.scrollTop = element.scrollHeight;
    this.onData();
  }

  #jump(id) {
    this.#shown.at = undefined;
    const href = changed({ tab: null, find: null, [`at${this.suffix}`]: id });
    if (href === location.hash) this.#draw();
    else replace(href);
  }

  #draw() {
    const { data } = this;
    const { find = "", [`at${this.suffix}`]: at } = this.#params;
    const tab = this.tabs.includes(this.#params.tab) ? this.#params.tab : "conversation";
    const tabLink = (name) =>
      h(
        "a",
        { href: changed({ tab: name }), "data-key": name, "aria-current": name === tab && "page" },
        TABS[name].title,
        TABS[name].note?.(data),
      );
    redraw(this.#heading, heading(this, this.#params));
    redraw(this.#tabLinks, this.tabs.map(tabLink));
    this.finder.element.hidden = tab !== "conversation" || Boolean(this.suffix);
    this.#measure();

    const isNewTab = tab !== this.#shown.tab;
    if (isNewTab) this.#openTab(tab);
    if (tab === "conversation") {
      this.conversation.show(data, find, (id, label) => this.itemLink(id, label));
      this.finder.update(find, at && at !== this.#shown.at && this.conversation.reveal(at));
    } else if (!TABS[tab].question) {
      redraw(this.#body, TABS[tab].draw(data, this.#memory));
    }
    this.#shown = { tab, at: tab === "conversation" ? at : undefined };
  }

  #openTab(tab) {
    const { question, draw } = TABS[tab];
    this.#tabFeed?.stop();
    this.element.scrollTop = Math.min(
      this.element.scrollTop,
      this.#timeline.offsetTop + this.#timeline.offsetHeight,
    );
    fill(this.#body, tab === "conversation" ? this.conversation.element : loading());
    if (!question) return;
    const onAnswer = (answer) => redraw(this.#body, draw(answer, this.#memory, this));
    this.#tabFeed = new Feed(question, onAnswer, (message) => fill(this.#body, failure(message)));
    this.#tabFeed.ask({ run: this.run, unit: this.unit });
  }
}

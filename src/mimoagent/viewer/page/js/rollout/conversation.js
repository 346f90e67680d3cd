// The conversation tab. As a rollout goes on, only the items that have changed are drawn again.

import { fill, h } from "../dom.js";
import { hasResult, silence } from "../format.js";
import { empty } from "../parts.js";
import { children, drawItem, matches } from "./items.js";

const SETTLING_MS = 1500;

/** Messages never change, so an item changes only by gaining a result or a child. */
function signature(item, isRunning) {
  const results = (item.calls ?? []).map(({ result }) => (result ? (result.nested?.length ?? 0) : isRunning));
  return `${item.count ?? ""}(${results})[${children(item).map((child) => signature(child, isRunning))}]`;
}

/** The ids from one of `items` down to `id`, or to the step whose call it answers. */
function pathTo(items, id) {
  for (const item of items) {
    const holds = item.id === id || item.calls?.some(({ result }) => result?.id === id);
    const below = holds ? [] : pathTo(children(item), id);
    if (below) return [item.id, ...below];
  }
  return null;
}

function ending({ outcome, written }) {
  if (outcome === "stopped")
    return h("p.waiting", h("i.dot"), "Stopped here, with no result: its process has ended.");
  const quiet = silence(written);
  const text = quiet ? `In progress. The last step was ${quiet} ago.` : "In progress. New steps appear here.";
  return outcome === "running" && h("p.waiting", h("i.dot.live"), text);
}

export class Conversation {
  element = h(".conversation");
  #list = h(".items");
  #scroller;
  #items = [];
  #drawn = new Map();
  #options = { memory: new Map(), open: false, find: "" };
  #started;
  #selected;
  #settlesAt = 0;
  #scroll;
  #difference;

  constructor(scroller) {
    this.#scroller = scroller;
    // An image gets its size only once it is near the screen, and would push away the item just gone to.
    this.#list.addEventListener("load", () => this.settle(), { capture: true });
  }

  /** Scrolls again to what was gone to a moment ago, for when the layout has moved under it. */
  settle() {
    if (performance.now() < this.#settlesAt) this.#scroll();
  }

  show(data, find, itemLink) {
    const [main, ...others] = data.threads;
    const isRunning = data.outcome === "running";
    if (data.started !== this.#started) this.#forget();
    this.#started = data.started; // another attempt has other messages under the same ids
    if (find !== this.#options.find) this.#options.memory.clear();
    Object.assign(this.#options, { find, itemLink, isRunning });
    this.#items = main?.role === "policy" ? [...main.items, ...others] : data.threads;
    this.#reconcile();
    if (!this.#list.isConnected) fill(this.element, h("div"), this.#list, h("div"));
    const nothing =
      !this.#items.length &&
      hasResult(data) &&
      empty("No conversation", "No model was called. The Log tab shows how far the rollout came.");
    fill(this.element.firstChild, nothing);
    fill(this.element.lastChild, ending(data));
  }

  /** Opens the threads around an item, goes to it, and returns its element. */
  reveal(id) {
    const path = pathTo(this.#items, id);
    if (!path) return null;
    for (const around of path.slice(0, -1)) this.#options.memory.set(around, true);
    this.#drawn.delete(path[0]);
    this.#reconcile();
    this.#select(this.#find(path.at(-1)));
    return this.#find(path.at(-1));
  }

  /** Goes on from the selected item, or from the top of the screen if the reader has scrolled away. */
  move(by) {
    const all = [...this.#list.children];
    if (!this.element.isConnected || !all.length) return;
    const screen = this.#scroller.getBoundingClientRect();
    const covered = parseFloat(getComputedStyle(this.#scroller).scrollPaddingTop);
    const isOnScreen = (element) =>
      element.getBoundingClientRect().bottom > screen.top + covered &&
      element.getBoundingClientRect().top < screen.bottom;
    const selected = all.findIndex(
      (element) => element.contains(this.#find(this.#selected)) && isOnScreen(element),
    );
    const at = selected >= 0 ? selected : Math.max(0, all.findIndex(isOnScreen)) - Math.sign(by);
    this.#select(all[Math.min(all.length - 1, Math.max(0, at + by))]);
  }

  scrollTo(element, block = "start") {
    this.#scroll = () => element?.scrollIntoView({ block });
    this.#scroll();
    this.#settlesAt = performance.now() + SETTLING_MS;
  }

  toggleAll() {
    this.#options.open = !this.#options.open;
    this.#forget();
    this.#reconcile();
    this.#find(this.#selected)?.scrollIntoView();
  }

  markDifference(id) {
    this.#find(this.#difference)?.classList.remove("parting");
    this.#difference = id;
    this.#mark();
  }

  #forget() {
    this.#options.memory.clear();
    this.#drawn.clear();
  }

  #find(id) {
    return id ? this.#list.querySelector(`[data-id="${CSS.escape(id)}"]`) : null;
  }

  #select(element) {
    this.#find(this.#selected)?.classList.remove("selected");
    this.#selected = element?.dataset.id;
    this.#mark();
    this.scrollTo(element);
  }

  #mark() {
    this.#find(this.#selected)?.classList.add("selected");
    this.#find(this.#difference)?.classList.add("parting");
  }

  #reconcile() {
    const drawn = new Map();
    for (const item of this.#items) {
      const { find, isRunning } = this.#options;
      const now = signature(item, isRunning) + (find && matches(item, find) ? find : "");
      const before = this.#drawn.get(item.id);
      drawn.set(
        item.id,
        before?.signature === now ? before : { signature: now, element: drawItem(item, this.#options) },
      );
    }
    this.#drawn = drawn;
    const wanted = new Set([...drawn.values()].map(({ element }) => element));
    for (const element of [...this.#list.children]) if (!wanted.has(element)) element.remove();
    let next = this.#list.firstChild;
    for (const element of wanted) {
      if (element === next) next = next.nextSibling;
      else this.#list.insertBefore(element, next);
    }
    this.#mark();
  }
}

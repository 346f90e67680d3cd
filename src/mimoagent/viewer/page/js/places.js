// Back and Forward return to the place that was left: how far it was scrolled, and what had the focus.

import { answered } from "./api.js";
import { focusOn, focusedIn } from "./dom.js";

const places = new Map();
let entry, address;

// Following a link to the address already shown keeps the entry, but takes its name from it.
addEventListener("popstate", () => {
  if (!history.state && location.href === address) history.replaceState(entry, "");
});

const scrollers = (root) => [root, ...root.querySelectorAll(".panel")];
const topOf = (element) => element.getBoundingClientRect().top;

/** Steps off the screen have only an estimated height, so a conversation's place is also kept by a step. */
function scrollOf(scroller) {
  const items = [...scroller.querySelectorAll(":scope > .tab .items > .item")];
  const item = items.find((each) => topOf(each) >= topOf(scroller));
  return { top: scroller.scrollTop, id: item?.dataset.id, offset: item && topOf(item) };
}

function scrollTo(scroller, { top, id, offset }) {
  scroller.scrollTop = top;
  const item = id && scroller.querySelector(`.items > [data-id="${CSS.escape(id)}"]`);
  if (item) scroller.scrollTop += topOf(item) - offset;
}

/** Runs `show`, which replaces the view of one entry of the history with that of the next. */
export async function keepingPlace(root, show) {
  if (entry) places.set(entry, { scrolls: scrollers(root).map(scrollOf), focused: focusedIn(root) });
  if (!history.state) history.replaceState(String(Math.random()), "");
  const arrived = (entry = history.state);
  address = location.href;
  show();
  const place = places.get(arrived);
  if (!place) return;
  await answered();
  if (entry !== arrived) return;
  scrollers(root).forEach((scroller, at) => place.scrolls[at] && scrollTo(scroller, place.scrolls[at]));
  focusOn(root, place.focused);
}

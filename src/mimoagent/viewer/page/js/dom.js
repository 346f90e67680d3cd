// All elements are made here, and a string only ever becomes a text node.

const SVG = "http://www.w3.org/2000/svg";
const SVG_TAGS = new Set(["svg", "path"]);

/** `h("a.chip.small", {href}, "text", [more])`. Attributes are optional; `null` and `false` are left out. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = SVG_TAGS.has(tag)
    ? document.createElementNS(SVG, tag)
    : document.createElement(tag || "div");
  if (classes.length) element.classList.add(...classes);
  if (children[0]?.constructor === Object) setAttributes(element, children.shift());
  append(element, children);
  return element;
}

function setAttributes(element, attributes) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value == null || value === false) continue;
    if (name === "style") for (const entry of Object.entries(value)) element.style.setProperty(...entry);
    else if (name === "class") element.setAttribute(name, `${element.classList} ${value}`);
    else if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else element.setAttribute(name, value);
  }
}

function append(element, children) {
  for (const child of children) {
    if (Array.isArray(child)) append(element, child);
    else if (child != null && child !== false && child !== "") element.append(child);
  }
}

export function fill(element, ...children) {
  element.replaceChildren();
  append(element, children);
}

const identity = (control) => control.dataset.key ?? control.getAttribute("href") ?? control.textContent;
const CONTROLS = "a, button, select, summary";

/** What tells the focused link or button from the others, also once it has been drawn again. */
export function focusedIn(element) {
  const control = document.activeElement;
  return element.contains(control) && control.matches(CONTROLS) ? identity(control) : null;
}

export function focusOn(element, focused) {
  if (focused === null) return;
  const controls = [...element.querySelectorAll(CONTROLS)];
  controls.find((control) => identity(control) === focused)?.focus({ preventScroll: true });
}

/** Fills an element anew without taking the focus from the link or button that has it. */
export function redraw(element, ...children) {
  const focused = focusedIn(element);
  fill(element, children);
  focusOn(element, focused);
}

/** A `<details>` that is built when first opened. `memory` keeps whether it is open, across redraws. */
export function disclosure(selector, { memory, key, open = false }, summary, build) {
  const details = h(`details${selector}`, h("summary", summary));
  const complete = () =>
    details.open && details.children.length === 1 && details.append(h(".inside", build()));
  details.open = memory?.get(key) ?? open;
  complete();
  details.addEventListener("toggle", () => {
    memory?.set(key, details.open);
    complete();
  });
  return details;
}

export const percent = (share) => `${share * 100}%`;

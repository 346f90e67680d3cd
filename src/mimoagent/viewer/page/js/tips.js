// One tooltip serves every element with a `data-tip`, for the pointer and the keyboard alike.

const GAP = 8;

export function listenForTips() {
  const tip = document.getElementById("tip");
  const show = (event) => {
    const target = event.target.closest?.("[data-tip]");
    tip.hidden = !target;
    if (!target) return;
    tip.textContent = target.dataset.tip;
    const box = target.getBoundingClientRect();
    const left = (event.clientX ?? box.left + box.width / 2) - tip.offsetWidth / 2;
    const above = box.top - tip.offsetHeight - GAP;
    tip.style.left = `${Math.max(GAP, Math.min(left, innerWidth - tip.offsetWidth - GAP))}px`;
    tip.style.top = `${above > 0 ? above : box.bottom + GAP}px`;
  };
  addEventListener("mouseover", show);
  addEventListener("focusin", show);
  for (const name of ["hashchange", "wheel"])
    addEventListener(name, () => (tip.hidden = true), { passive: true });
}

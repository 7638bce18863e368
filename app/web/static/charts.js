// Shows the values of the mark that is hovered or focused, and lets a drag choose a range of time.
// A chart is one stop for the Tab key. The arrow keys move among its marks, and Enter opens one.

const LEAST_DRAG_PX = 8;
const MARGIN_PX = 8;

const tip = Object.assign(document.createElement("div"), { className: "tip", role: "tooltip", ariaLive: "polite" });
const selection = Object.assign(document.createElement("div"), { className: "selection" });
let shown = null;
let drag = null;

function show(mark) {
  shown?.classList.remove("shown");
  shown = mark;
  if (!mark) return tip.remove();
  mark.classList.add("shown");
  tip.textContent = mark.getAttribute("aria-label");
  document.body.append(tip);
  // The box of a bar's link would include the part of its name that is cut off.
  const box = (mark.querySelector("rect") ?? mark).getBoundingClientRect();
  const rightmost = document.documentElement.clientWidth - tip.offsetWidth - MARGIN_PX;
  const left = Math.min(box.left + (box.width - tip.offsetWidth) / 2, rightmost);
  const above = box.top - tip.offsetHeight - MARGIN_PX;
  tip.style.left = `${Math.max(left, MARGIN_PX)}px`;
  tip.style.top = `${above > 0 ? above : box.bottom + MARGIN_PX}px`;
}

function marksOf(element) {
  return element.matches?.(".chart .canvas") ? [...element.querySelectorAll(".mark")] : [];
}

document.addEventListener("pointerover", ({ target }) => show(drag?.moved ? null : target.closest(".chart .mark")));
document.addEventListener("focusin", ({ target }) => target.matches(":focus-visible") && show(marksOf(target)[0]));
document.addEventListener("focusout", () => show(null));
document.addEventListener("scroll", () => show(shown?.isConnected ? shown : null));
document.addEventListener("keydown", (event) => {
  const marks = marksOf(event.target);
  const at = marks.indexOf(shown);
  const next = { ArrowLeft: at - 1, ArrowUp: at - 1, ArrowRight: at + 1, ArrowDown: at + 1, Home: 0, End: marks.length - 1 }[event.key];
  if (event.key === "Escape") show(null);
  if (event.key === "Enter" && marks[at]?.hasAttribute("href")) location.assign(shown.getAttribute("href"));
  if (next === undefined || !marks.length || event.altKey || event.metaKey) return;
  event.preventDefault();
  show(marks[Math.min(Math.max(next, 0), marks.length - 1)]);
});

// A finger scrolls the page, so only a mouse drags.
document.addEventListener("pointerdown", (event) => {
  const canvas = event.target.closest(".canvas[data-from]");
  if (canvas && event.pointerType === "mouse" && event.button === 0) drag = { canvas, startX: event.clientX };
});
document.addEventListener("dragstart", (event) => drag && event.preventDefault());
document.addEventListener("pointermove", ({ clientX }) => {
  if (!drag) return;
  const box = drag.canvas.getBoundingClientRect();
  const [left, right] = [drag.startX, Math.min(Math.max(clientX, box.left), box.right)].sort((a, b) => a - b);
  drag.moved = right - left >= LEAST_DRAG_PX;
  drag.shares = [left, right].map((x) => (x - box.left) / box.width);
  selection.style.cssText = `left: ${left}px; width: ${right - left}px; top: ${box.top}px; height: ${box.height}px`;
  document.body.append(selection);
});
document.addEventListener("pointerup", () => {
  const { moved, shares, canvas } = drag ?? {};
  drag = null;
  selection.remove();
  if (!moved) return;
  const { from, to } = canvas.dataset;
  const [start, end] = shares.map((share) => (Number(from) + share * (to - from)) / 60);
  const text = (minutes) => new Date(minutes * 60_000).toISOString().slice(0, 16);
  const address = new URL("#range", location.href);
  address.searchParams.delete("range");
  address.searchParams.set("from", text(Math.floor(start)));
  address.searchParams.set("to", text(Math.floor(end) + 1));
  location.assign(address);
});

// Staging over the last minutes: what comes in rises from the line, and what goes out hangs from it.

import { byId, make } from "./dom.js";
import { rate } from "./format.js";

const LEAST_SCALE = 2 ** 20;
const chart = byId("throughput");
/** @type {View | undefined} */
let shown;
/** How many steps before the latest the reader is looking. */
let back = 0;

/** @param {View} view */
export function showThroughput(view) {
  shown = view;
  const { rates, stepSeconds } = view;
  const scale = 2 ** Math.ceil(Math.log2(Math.max(...rates.flat(), LEAST_SCALE)));
  const columns = rates.map(([inward, outward], at) => {
    const column = make("span", "step", make("i", "in"), make("i", "out"));
    column.style.setProperty("--in-share", `${inward / scale}`);
    column.style.setProperty("--out-share", `${outward / scale}`);
    column.dataset.back = `${rates.length - 1 - at}`;
    return column;
  });
  /** @param {string} className @param {string[]} labels */
  const axis = (className, labels) =>
    make("span", className, ...labels.map((it) => make("span", "", it)));
  const minutes = (rates.length * stepSeconds) / 60;
  const times = Array.from({ length: minutes }, (_, at) => `${minutes - at} min ago`);
  chart.replaceChildren(
    axis("scale", [rate(scale), "0", rate(scale)]),
    make("span", "steps", ...columns),
    axis("times", [...times, view.isCurrent ? "now" : "last seen"]),
  );
  lookBack(back);
}

/** @param {number} steps */
function lookBack(steps) {
  if (!shown) return;
  const { rates, stepSeconds, isCurrent } = shown;
  back = Math.min(Math.max(steps, 0), rates.length - 1);
  const [inward, outward] = (rates.at(-1 - back) ?? [0, 0]).map((it) =>
    isCurrent || back ? rate(it) : "?",
  );
  const when = back ? `${back * stepSeconds}s earlier:` : "";
  byId("rates").replaceChildren(
    when,
    make("span", "key in", `${inward} in`),
    make("span", "key out", `${outward} out`),
  );
  chart.ariaValueMax = `${rates.length - 1}`;
  chart.ariaValueNow = `${rates.length - 1 - back}`;
  chart.ariaValueText = `${when} ${inward} in, ${outward} out`;
  chart.querySelector(".chosen")?.classList.remove("chosen");
  if (back) chart.querySelector(`[data-back="${back}"]`)?.classList.add("chosen");
}

chart.addEventListener("keydown", (event) => {
  const steps = { ArrowLeft: back + 1, ArrowRight: back - 1, Home: Infinity, End: 0 }[event.key];
  if (steps === undefined || event.altKey) return;
  event.preventDefault();
  lookBack(steps);
});
chart.addEventListener("pointermove", ({ target }) => {
  const step = target instanceof Element && target.closest(".step");
  if (step instanceof HTMLElement) lookBack(Number(step.dataset.back));
});
for (const type of ["pointerleave", "blur"]) chart.addEventListener(type, () => lookBack(0));

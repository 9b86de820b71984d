// Staging over the last minutes: what comes in rises from the line, and what goes out hangs from it.

import { byId, make } from "./dom.js";
import { rate } from "./format.js";

const LEAST_SCALE = 2 ** 20;

/** @param {View} view */
export function showThroughput({ rates, stepSeconds }) {
  const peak = Math.max(...rates.flat());
  const scale = 2 ** Math.ceil(Math.log2(Math.max(peak, LEAST_SCALE)));
  const columns = rates.map(([inward, outward], at) => {
    const column = make("span", "step", make("i", "in"), make("i", "out"));
    column.style.setProperty("--in-share", `${inward / scale}`);
    column.style.setProperty("--out-share", `${outward / scale}`);
    column.title = `${(rates.length - at) * stepSeconds}s ago: ${rate(inward)} in, ${rate(outward)} out`;
    return column;
  });
  /** @param {string} className @param {string[]} labels */
  const axis = (className, labels) =>
    make("span", className, ...labels.map((it) => make("span", "", it)));
  const minutes = (rates.length * stepSeconds) / 60;
  const times = Array.from({ length: minutes }, (_, at) => `${minutes - at} min ago`);
  const chart = byId("throughput");
  chart.ariaLabel = `Staging in the last ${minutes} minutes, at up to ${rate(peak)}`;
  chart.replaceChildren(
    axis("scale", [rate(scale), "0", rate(scale)]),
    make("span", "steps", ...columns),
    axis("times", [...times, "now"]),
  );
  const [inward, outward] = rates.at(-1) ?? [0, 0];
  byId("rates").replaceChildren(
    make("span", "key in", `${rate(inward)} in`),
    make("span", "key out", `${rate(outward)} out`),
  );
}

// The figures at the top.

import { byId, make, sync } from "./dom.js";
import { counted, percent, size, sum } from "./format.js";

/**
 * @param {View} view
 * @returns {[string, number | string, string, string][]} Titles, figures, words and healths.
 */
function figures({ problems, nodes, jobs, notes }) {
  const ready = sum(nodes, (node) => Number(node.health === "ready"));
  const [used, total] = [sum(nodes, (it) => it.usedBytes), sum(nodes, (it) => it.totalBytes)];
  const computes = sum(nodes, (node) => node.computes);
  const up = computes - sum(nodes, (node) => node.computesDown.length);
  const running = sum(jobs, (job) => Number(job.state === "Running"));
  const waiting = sum(jobs, (job) => Number(job.waitsFor !== null));
  const heldUp = sum(problems, (problem) => problem.affects.length + 1);
  const none = notes.length ? "in what can be read" : "all is well";
  return [
    [
      "Problems",
      problems.length,
      heldUp ? `touching ${counted(heldUp, "object")}` : none,
      problems[0]?.blocker.health ?? (notes.length ? "" : "ready"),
    ],
    ["Storage nodes", ready, `of ${nodes.length} ready`, ""],
    ["Computes", up, `of ${computes.toLocaleString("en")} up`, ""],
    [
      "Pools",
      `${percent(used, total)}%`,
      `used, ${size(sum(nodes, (it) => it.freeBytes))} free`,
      "",
    ],
    ["Jobs", jobs.length, `${running} running, ${waiting} waiting`, ""],
  ];
}

/** @param {View} view */
export function showFigures(view) {
  /** @type {Item[]} */
  const items = figures(view).map(([title, ...known]) => {
    const [figure, words, health] = view.isCurrent ? known : ["?", "not known", ""];
    /** @param {HTMLElement} element */
    const draw = (element) => {
      const value = make("dd", "", make("b", health, figure.toLocaleString("en")), words);
      element.replaceChildren(make("dt", "", title), value);
    };
    return { key: title, tag: "div", data: [figure, words, health], draw };
  });
  sync(byId("figures"), items);
}

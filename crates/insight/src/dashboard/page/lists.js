// The figures at the top, the problems, and the families that are plain lists.

import { byId, capped, make, opener, remark, sign, sync } from "./dom.js";
import { counted, duration, kindAndName, percent, secondsBetween, size } from "./format.js";

/**
 * @template T
 * @param {T[]} items
 * @param {(item: T) => number} of
 */
function sum(items, of) {
  return items.reduce((total, item) => total + of(item), 0);
}

/** @param {View} view */
export function showFigures({ problems, nodes, jobs }) {
  const ready = sum(nodes, (node) => Number(node.health === "ready"));
  const [used, total] = [sum(nodes, (it) => it.usedBytes), sum(nodes, (it) => it.totalBytes)];
  const computes = sum(nodes, (node) => node.computes);
  const up = computes - sum(nodes, (node) => node.computesDown.length);
  const running = sum(jobs, (job) => Number(job.state === "Running"));
  const heldUp = sum(problems, (problem) => problem.affects.length + 1);
  /** @type {[string, number | string, string, string][]} */
  const figures = [
    [
      "Problems",
      problems.length,
      heldUp ? `touching ${counted(heldUp, "object")}` : "all is well",
      problems[0]?.blocker.health ?? "ready",
    ],
    ["Storage nodes", ready, `of ${nodes.length} ready`, ""],
    ["Computes", up, `of ${computes.toLocaleString("en")} up`, ""],
    ["Pools", `${percent(used, total)}%`, `${size(used)} of ${size(total)}`, ""],
    ["Jobs", jobs.length, `${running} running`, ""],
  ];
  /** @type {Item[]} */
  const items = figures.map(([title, figure, words, health]) => ({
    key: title,
    tag: "div",
    data: [figure, words, health],
    draw(element) {
      const value = make("dd", "", make("b", health, figure.toLocaleString("en")), words);
      element.replaceChildren(make("dt", "", title), value);
    },
  }));
  sync(byId("figures"), items);
}

/**
 * @param {View} view
 * @param {(name: string) => boolean} isFound
 */
export function showProblems({ problems, time }, isFound) {
  const found = problems.filter((it) => [it.object, ...it.affects].some(isFound));
  const items = found.map(({ object, blocker, affects }) => {
    const age = blocker.since ? duration(secondsBetween(blocker.since, time)) : "";
    const [kind, name] = kindAndName(object);
    const first = kindAndName(affects[0] ?? "")[1];
    const others = affects.length > 1 ? ` and ${affects.length - 1} more` : "";
    return opener(object, `problem ${blocker.health}`, [blocker, affects, age], () => [
      sign(blocker.health),
      make("span", "name", name, make("small", "", kind)),
      make("span", "figure", age),
      make("span", "cause", blocker.cause),
      ...(first ? [make("span", "affects", `Holds up ${first}${others}`)] : []),
    ]);
  });
  const none = remark("quiet", problems.length ? "None has that name." : "Nothing needs you.");
  sync(byId("problems"), items.length ? capped(items) : [none]);
}

/** @param {Row} row */
function line(row) {
  const isOperand = /^(DaemonSet|Deployment)\//.test(row.object);
  return opener(row.object, `row ${row.health}${isOperand ? " operand" : ""}`, row, (button) => {
    button.title = row.detail;
    const detail = make("small", "", row.health === "ready" ? row.detail : "");
    return [
      sign(row.health),
      make("span", "name", row.name, detail),
      make("span", "figure", row.state),
    ];
  });
}

/**
 * @param {View} view
 * @param {(name: string) => boolean} isFound
 */
export function showFamilies(view, isFound) {
  const families = {
    "Persistent storage": view.persistentStorage,
    "Node features": view.features,
    GPUs: view.gpu,
    Machines: view.machines,
    TPUs: view.tpus,
  };
  /** @type {Item[]} */
  const sections = [];
  for (const [title, all] of Object.entries(families)) {
    const rows = all.filter((row) => isFound(row.name));
    const ready = `${sum(all, (row) => Number(row.health === "ready"))} of ${all.length} ready`;
    /** @param {HTMLElement} section */
    const draw = (section) => {
      if (!section.firstChild) section.append(make("h2", ""), make("div", ""));
      section.firstElementChild?.replaceChildren(title, make("small", "", ready));
      sync(/** @type {HTMLElement} */ (section.lastChild), capped(rows.map(line)));
    };
    if (rows.length) sections.push({ key: title, tag: "section", data: [rows, ready], draw });
  }
  sync(byId("families"), sections);
}

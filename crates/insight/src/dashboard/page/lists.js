// The problems, and the families that are plain lists.

import { byId, capped, line, make, opener, remark, section, sign, sync } from "./dom.js";
import { age, kindAndName, sum } from "./format.js";

/**
 * @param {Problem} problem
 * @param {string} now
 */
function problem({ object, blocker, affects }, now) {
  const [kind, name] = kindAndName(object);
  const first = kindAndName(affects[0] ?? "")[1];
  const others = affects.length > 1 ? ` and ${affects.length - 1} more` : "";
  const lasted = age(blocker.since, now);
  return opener(object, `row problem ${blocker.health}`, [blocker, affects, lasted], () => [
    sign(blocker.health),
    make("span", "name", name, " ", make("small", "", kind)),
    make("span", "figure", lasted),
    make("span", "detail cause", blocker.cause),
    ...(first ? [make("span", "detail affects", `Affects ${first}${others}`)] : []),
  ]);
}

/** @param {View} view */
function noProblem({ problems, isCurrent, notes }) {
  if (!isCurrent) return "Not known until the cluster can be read again.";
  if (problems.length) return "The search finds none of them.";
  return notes.length ? "None in what can be read." : "Nothing needs you.";
}

/**
 * @param {View} view
 * @param {Search} search
 */
export function showProblems(view, { finds, matches }) {
  const found = view.problems.filter(({ object, affects, blocker }) =>
    [object, ...affects, blocker.object].some((it) => finds(it) || matches(kindAndName(it)[1])),
  );
  const items = capped(found.map((it) => problem(it, view.time)));
  sync(byId("problems"), items.length ? items : [remark("quiet", noProblem(view))]);
}

/**
 * @param {View} view
 * @param {Search} search
 */
export function showFamilies(view, { finds }) {
  const families = {
    "Node features": view.features,
    GPUs: view.gpu,
    Machines: view.machines,
    TPUs: view.tpus,
  };
  const sections = Object.entries(families).flatMap(([title, all]) => {
    const ready = `${sum(all, (row) => Number(row.health === "ready"))} of ${all.length} ready`;
    const rows = all.filter((row) => finds(row.object)).map((row) => line(row, [row.detail]));
    return section(title, view.isCurrent ? ready : "", rows);
  });
  sync(byId("families"), sections);
}

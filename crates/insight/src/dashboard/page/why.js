// The panel that says what `warren why` does.

import { byId, make, opener, remark, sign, sync } from "./dom.js";
import { duration, kindAndName, secondsBetween } from "./format.js";

const panel = /** @type {HTMLDialogElement} */ (byId("why"));
let subject = "";

/**
 * @param {string} label
 * @param {unknown} data
 * @param {() => (Node | string)[]} content
 * @returns {Item}
 */
function field(label, data, content) {
  /** @param {HTMLElement} element */
  const draw = (element) => {
    element.className = "field";
    element.replaceChildren(make("h3", "", label), make("div", "", ...content()));
  };
  return { key: label, tag: "div", data, draw };
}

/** @param {string} object */
function named(object) {
  const [kind, name] = kindAndName(object);
  return make("span", "name", make("small", "", kind), name);
}

/** @param {Explanation} explanation */
function verdict({ blocker, tree, time }) {
  if (!blocker) return [remark("quiet", "Nothing blocks it.")];
  const { object, health, since, cause, advice } = blocker;
  const when = since
    ? `${new Date(since).toLocaleString()}, ${duration(secondsBetween(since, time))} ago`
    : "";
  const steps = () =>
    advice.flatMap(({ text, command }) => [
      make("p", "", text),
      ...(command ? [make("code", "", command)] : []),
    ]);
  return [
    field(health === "working" ? "Waits for" : "Blocked by", object, () => [named(object)]),
    ...(when ? [field("Since", when, () => [when])] : []),
    field("Cause", cause, () => [cause]),
    ...(cause.includes(tree.message) ? [] : [field("It says", tree.message, () => [tree.message])]),
    field("What to do", advice, steps),
  ];
}

/**
 * @param {Branch} branch
 * @param {string[]} guides The lines to its left, from the outermost.
 * @returns {Item[]}
 */
function branches({ object, health, state, isBlocker, children, omitted }, guides) {
  /** @param {string[]} all */
  const lines = (all) => all.map((guide) => make("i", `guide ${guide}`));
  const passing = guides.map((guide) => ({ fork: "past", past: "past" })[guide] ?? "none");
  /** @param {number} at */
  const beneath = (at) => [...passing, at + 1 < children.length + omitted.length ? "fork" : "last"];
  const className = `branch ${health}${isBlocker ? " blocker" : ""}`;
  const own = opener(object, className, [state, guides], () => [
    ...lines(guides),
    sign(health),
    named(object),
    ...(isBlocker ? [make("mark", "", "blocker")] : []),
    make("span", "figure", state),
  ]);
  /** @type {Item[]} */
  const rest = omitted.map((it, at) => ({
    key: `${object} ${it.kind}`,
    tag: "div",
    data: [it, beneath(children.length + at)],
    draw(element) {
      element.className = "branch";
      const words = make("small", "", `${it.count} more of the kind ${it.kind}`);
      element.replaceChildren(...lines(beneath(children.length + at)), sign(it.health), words);
    },
  }));
  return [own, ...children.flatMap((child, at) => branches(child, beneath(at))), ...rest];
}

export async function refreshWhy() {
  if (!panel.open) return;
  const asked = subject;
  const reply = await fetch(`why/${asked.split("/").map(encodeURIComponent).join("/")}`);
  const text = await reply.text();
  if (asked !== subject) return;
  /** @type {Explanation | null} */
  const explanation = reply.ok ? JSON.parse(text) : null;
  byId("verdict").className = explanation?.blocker?.health ?? "ready";
  sync(byId("verdict"), explanation ? verdict(explanation) : [remark("quiet", text)]);
  sync(byId("tree"), explanation ? branches(explanation.tree, []) : []);
}

/** @param {string} object */
export function openWhy(object) {
  if (object !== subject && !panel.open) for (const id of ["verdict", "tree"]) sync(byId(id), []);
  subject = object;
  byId("why-title").replaceChildren(named(object));
  if (!panel.open) panel.showModal();
  return refreshWhy();
}

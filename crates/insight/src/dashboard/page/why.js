// The panel that says what `warren why` does. Its object is in the address, so that Back, Forward
// and a reload work as they do on any page.

import { byId, make, opener, remark, sign, sync } from "./dom.js";
import { age, kindAndName } from "./format.js";

const PATIENCE_MS = 5000;
// The links to what lies above an object outlast it.
const PARTS = ["verdict", "facts", "tree"];
const panel = /** @type {HTMLDialogElement} */ (byId("why"));
let subject = "";
let asked = 0;
let answered = 0;
let wasFound = false;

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

/**
 * A command, with a button that copies it.
 * @param {string} text
 */
function command(text) {
  const code = make("code", "", text);
  const button = make("button", "plain", "Copy");
  button.ariaLabel = `Copy the command ${text}`;
  button.addEventListener("click", () => {
    // If the browser refuses, the reader still has it selected.
    getSelection()?.selectAllChildren(code);
    navigator.clipboard.writeText(text).then(
      () => button.replaceChildren("Copied"),
      () => button.replaceChildren("Selected"),
    );
  });
  return make("div", "command", code, button);
}

/** @param {Explanation} explanation */
function verdict({ blocker, tree, time, isCurrent, notes, subject }) {
  const caveats = notes.map((note) => remark("note", note));
  const hasEnded = "outcome" in subject;
  if (!blocker) {
    const words = hasEnded ? "Its storage and staging went well." : "Nothing blocks it.";
    return isCurrent ? [...caveats, remark("quiet", words)] : caveats;
  }
  const { object, health, since, cause, advice } = blocker;
  const when = since ? `${new Date(since).toLocaleString()}, ${age(since, time)} ago` : "";
  const steps = () =>
    advice.flatMap((step) => [
      make("p", "", step.text),
      ...(step.command ? [command(step.command)] : []),
    ]);
  const relation = health === "working" ? "Waits for" : "Blocked by";
  const holdUp = [
    ...(object === tree.object ? [] : [field(relation, object, () => [named(object)])]),
    ...(when ? [field("Since", when, () => [when])] : []),
    ...(cause.includes(tree.message) ? [] : [field("It says", tree.message, () => [tree.message])]),
  ];
  return [
    ...caveats,
    ...(hasEnded ? [field("Outcome", tree.state, () => [tree.state])] : holdUp),
    field("Cause", cause, () => [cause]),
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
    ...(isBlocker && guides.length ? [make("mark", "", "blocker")] : []),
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

/** @param {Explanation} explanation */
function draw(explanation) {
  const { above, facts, tree, blocker } = explanation;
  // A job that has ended is found under its old name, but is now a record.
  byId("why-title").replaceChildren(named(tree.object));
  byId("verdict").className = blocker?.health ?? "ready";
  sync(
    byId("above"),
    above.toReversed().map((it) => opener(it, "plain", it, () => ["↑ ", named(it)])),
  );
  sync(byId("verdict"), verdict(explanation));
  sync(
    byId("facts"),
    facts.map(({ label, lines }) =>
      field(label, lines, () => lines.map((it) => make("p", "", it))),
    ),
  );
  sync(byId("tree"), branches(tree, []));
}

/** @param {string} text */
function drawOnly(text) {
  for (const id of PARTS) sync(byId(id), []);
  byId("verdict").className = "";
  sync(byId("verdict"), [remark("quiet", text)]);
  keepFocus();
}

// The button that had the focus may have gone.
function keepFocus() {
  if (!panel.contains(document.activeElement)) panel.querySelector("button")?.focus();
}

export async function refreshWhy() {
  if (!panel.open) return;
  const turn = ++asked;
  /** @type {Explanation | string} */
  let answer = "warren dashboard does not answer.";
  try {
    const address = `why/${subject.split("/").map(encodeURIComponent).join("/")}`;
    const reply = await fetch(address, { signal: AbortSignal.timeout(PATIENCE_MS) });
    answer = await (reply.ok ? reply.json() : reply.text());
    if (reply.status === 404 && wasFound) answer = "It has gone.";
  } catch {
    // The answer is already the one for this.
  }
  if (turn <= answered) return;
  answered = turn;
  if (typeof answer === "string") drawOnly(answer);
  else draw(answer);
  wasFound ||= typeof answer !== "string";
}

function followAddress() {
  const wanted = new URLSearchParams(location.hash.slice(1)).get("why") ?? "";
  if (wanted !== subject) {
    // What is on its way is about the earlier object.
    [subject, answered, wasFound] = [wanted, asked, false];
    sync(byId("above"), []);
    byId("why-title").replaceChildren(named(subject));
    drawOnly("Asking…");
  }
  if (!subject) return panel.close();
  if (!panel.open) panel.showModal();
  keepFocus();
  refreshWhy();
}

/** @param {string} object */
export function openWhy(object) {
  if (object !== subject) history.pushState(null, "", `#${new URLSearchParams({ why: object })}`);
  followAddress();
}

panel.addEventListener("close", () => {
  if (panel.open || !subject) return;
  history.pushState(null, "", location.pathname);
  followAddress();
});
addEventListener("popstate", followAddress);
followAddress();

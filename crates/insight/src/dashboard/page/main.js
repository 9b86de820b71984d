// Asks for the view once a second while the page can be seen, and hands it to each part.

import { byId, remark, setText, sync } from "./dom.js";
import { showJobs } from "./jobs.js";
import { showFamilies, showFigures, showProblems } from "./lists.js";
import { showRacks } from "./racks.js";
import { showThroughput } from "./throughput.js";
import { openWhy, refreshWhy } from "./why.js";

const PAUSE_MILLISECONDS = 1000;
const PATIENCE_MILLISECONDS = 15000;
const filter = /** @type {HTMLInputElement} */ (byId("filter"));
/** @type {View | undefined} */
let view;

function show() {
  if (!view) return;
  const words = filter.value.trim().toLowerCase();
  /** @param {string} name */
  const isFound = (name) => name.toLowerCase().includes(words);
  document.title = view.problems.length ? `(${view.problems.length}) warren` : "warren";
  setText(byId("cluster"), view.cluster);
  const notes = view.notes.map((note) => remark("note", note));
  sync(byId("notes"), notes);
  showFigures(view);
  showProblems(view, isFound);
  showRacks(view.nodes, isFound);
  showJobs(view, isFound);
  showThroughput(view);
  showFamilies(view, isFound);
}

/** @param {boolean} isLive */
function showLink(isLive) {
  document.body.classList.toggle("stale", !isLive);
  setText(byId("link"), isLive ? "live" : "warren dashboard does not answer, so this is old");
}

async function refresh() {
  try {
    const reply = await fetch("view", { signal: AbortSignal.timeout(PATIENCE_MILLISECONDS) });
    view = await reply.json();
    await refreshWhy();
  } catch {
    return showLink(false);
  }
  showLink(true);
  show();
}

filter.addEventListener("input", show);
byId("theme").addEventListener("click", () => {
  const { style } = document.documentElement;
  const usual = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  style.colorScheme = (style.colorScheme || usual) === "dark" ? "light" : "dark";
});
document.addEventListener("click", ({ target }) => {
  const object = target instanceof Element && target.closest("button")?.dataset.object;
  if (object) openWhy(object).catch(() => showLink(false));
});
document.addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target === filter) return;
  event.preventDefault();
  filter.focus();
});

for (;;) {
  if (!document.hidden || !view) await refresh();
  await new Promise((resolve) => setTimeout(resolve, PAUSE_MILLISECONDS));
}

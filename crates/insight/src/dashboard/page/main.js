// Asks for the view once a second while the page can be seen, and hands it to each part.

import "./theme.js";
import { byId, remark, setText, sync } from "./dom.js";
import { showFigures } from "./figures.js";
import { showJobs } from "./jobs.js";
import { showFamilies, showProblems } from "./lists.js";
import { showRacks } from "./racks.js";
import { search } from "./search.js";
import { showStorage } from "./storage.js";
import { showThroughput } from "./throughput.js";
import { openWhy, refreshWhy } from "./why.js";

const PAUSE_MILLISECONDS = 1000;
const OLD_AFTER_MILLISECONDS = 5000;
const PATIENCE_MILLISECONDS = 30000;
const filter = /** @type {HTMLInputElement} */ (byId("filter"));
/** @type {View | undefined} */
let latest;
/** When `latest` arrived, or 0 if a request has failed since. */
let heard = 0;

function isOld() {
  return Date.now() - heard > OLD_AFTER_MILLISECONDS;
}

function show() {
  if (!latest) return;
  const silence = "warren dashboard does not answer, so all of this is old.";
  const view = isOld() ? { ...latest, isCurrent: false, notes: [silence] } : latest;
  const count = view.isCurrent ? view.problems.length : "?";
  document.title = count ? `(${count}) warren` : "warren";
  document.body.classList.toggle("stale", !view.isCurrent);
  document.body.classList.toggle("empty", view.outage !== null && !view.nodes.length);
  setText(byId("cluster"), view.cluster);
  setText(byId("link"), view.isCurrent ? "live" : "not current");
  sync(
    byId("notes"),
    view.notes.map((note) => remark("note", note)),
  );

  const found = search(view, filter.value);
  showFigures(view);
  showProblems(view, found);
  showStorage(view, found);
  showFamilies(view, found);
  showRacks(view.nodes, found);
  showJobs(view, found);
  showThroughput(view);
}

async function refresh() {
  try {
    const reply = await fetch("view", { signal: AbortSignal.timeout(PATIENCE_MILLISECONDS) });
    latest = await reply.json();
    heard = Date.now();
  } catch {
    heard = 0;
  }
  show();
  refreshWhy();
}

filter.addEventListener("input", show);
document.addEventListener("click", ({ target }) => {
  const { object, search } = (target instanceof Element && target.closest("button")?.dataset) || {};
  if (object) openWhy(object);
  if (search) {
    filter.value = filter.value === search ? "" : search;
    show();
  }
});
document.addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target === filter) return;
  event.preventDefault();
  filter.focus();
});
// A request that hangs, or a tab that was hidden, must not leave the page looking live.
document.addEventListener("visibilitychange", show);
setInterval(() => isOld() && !document.hidden && show(), PAUSE_MILLISECONDS);

for (;;) {
  if (!document.hidden || !latest) await refresh();
  await new Promise((resolve) => setTimeout(resolve, PAUSE_MILLISECONDS));
}

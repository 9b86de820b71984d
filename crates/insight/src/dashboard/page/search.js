// What a search finds. Each thing is found by its own names and by those of what it is tied to, so
// that a job leads to its results and its nodes, and a node or a user to their jobs.

import { user } from "./format.js";

/** @param {Owner} owner */
function names(owner) {
  return [user(owner), `user ${owner.userId}`];
}

/**
 * Each object's words, and the storage nodes that it lies on.
 * @param {View} view
 * @returns {[string, string[], string[]][]}
 */
function index(view) {
  /** @type {(row: Row, words: string[], nodes?: string[]) => [string, string[], string[]]} */
  const entry = (row, words, nodes = []) => [row.object, [row.name, ...words, ...nodes], nodes];
  return [
    ...view.jobs.map((it) =>
      entry(it, [it.jobId, ...names(it), ...it.computeNames], it.storageNodes),
    ),
    ...view.endedJobs.map((it) => entry(it, [it.jobId, ...names(it), ...it.resultsIn])),
    ...view.persistentStorage.map((it) =>
      entry(it, [...names(it), ...it.usedBy, ...Object.values(it.keptFrom ?? {})], it.storageNodes),
    ),
    ...view.nodes.map((it) => entry(it, it.computeNames)),
    ...[...view.features, ...view.gpu, ...view.machines, ...view.tpus].map((it) =>
      entry(it, [it.detail]),
    ),
  ];
}

/**
 * @param {View} view
 * @param {string} typed
 * @returns {Search}
 */
export function search(view, typed) {
  const wanted = typed.trim().toLowerCase();
  /** @param {string} text */
  const matches = (text) => text.toLowerCase().includes(wanted);
  if (!wanted) return { matches, finds: () => true };
  const hits = index(view).filter(([, words]) => words.some(matches));
  const objects = new Set(hits.map(([object]) => object));
  // A node's own name finds its wide jobs, whose other nodes are not meant.
  const beneath = hits.flatMap(([, , nodes]) => (nodes.some(matches) ? [] : nodes));
  for (const node of beneath) {
    objects.add(`Storage/default/${node}`).add(`Storage/default/${node}.flash-pool`);
  }
  return { matches, finds: (object) => objects.has(object) };
}

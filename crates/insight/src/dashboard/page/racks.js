// Storage nodes as sleds in cabinets, in the order of their names.

import { byId, make, opener, remark, setText, sign, sync } from "./dom.js";
import { counted, percent, size } from "./format.js";

/** With more nodes than this, a sled has no room for words. */
const MOST_WITH_WORDS = 32;
const MOST_LIGHTS = 32;
const order = new Intl.Collator("en", { numeric: true });
const racks = byId("racks");
const readout = byId("readout");
let cabinetHeight = 1;
/** The one sled that Tab stops at. */
let current = "";

/** @param {StorageNode} node */
function summary(node) {
  const down = node.computesDown.length ? `, ${node.computesDown.length} down` : "";
  const space = `${size(node.usedBytes)} used, ${size(node.freeBytes)} free`;
  const state = node.detail ? `${node.state}: ${node.detail}` : node.state;
  const { remoteComputes: remote, linksDown } = node;
  const broken = linksDown.length ? ` (${linksDown.length} down)` : "";
  const network = remote.length ? `, ${remote.length} over the network${broken}` : "";
  return `${node.name} · ${space} · ${counted(node.computes, "compute")}${down}${network} · ${state}`;
}

/** @param {StorageNode} node */
function lights(node) {
  const down = new Set([...node.computesDown, ...node.linksDown]);
  const names = [...new Set([...node.computeNames, ...node.remoteComputes])];
  // Where there is no room for all, those that are down get the room.
  const up = names.filter((name) => !down.has(name));
  const hidden = new Set(up.slice(Math.max(MOST_LIGHTS - down.size, 0)));
  const shown = names.filter((name) => !hidden.has(name)).slice(0, MOST_LIGHTS);
  const each = shown.map((name) => make("i", down.has(name) ? "down" : ""));
  return make("span", "lights", ...each);
}

/**
 * @param {StorageNode} node
 * @param {boolean} hasWords
 * @param {boolean} isFound
 */
function sled(node, hasWords, isFound) {
  const className = `sled ${node.health}${isFound ? "" : " unfound"}`;
  return opener(node.object, className, [node, hasWords], (button) => {
    const used = percent(node.usedBytes, node.totalBytes);
    button.ariaLabel = summary(node);
    const figures = `${used}% used, ${size(node.freeBytes)} free`;
    button.style.setProperty("--used", `${used}%`);
    const mark = node.health === "ready" ? [] : [sign(node.health)];
    if (!hasWords) return mark;
    return [
      make("span", "name", ...mark, node.name),
      make("span", "figure", node.state === "Ready" ? "" : node.state),
      make("span", "gauge"),
      make("span", "detail", node.totalBytes ? figures : "use unknown"),
      lights(node),
    ];
  });
}

function sleds() {
  return [...racks.querySelectorAll("button")];
}

function placeTabStop() {
  const all = sleds();
  const found = all.filter((it) => !it.classList.contains("unfound"));
  const stop = found.find((it) => it.dataset.object === current) ?? found[0] ?? all[0];
  for (const it of all) {
    const index = it === stop ? 0 : -1;
    if (it.tabIndex !== index) it.tabIndex = index;
  }
}

/**
 * @param {StorageNode[]} nodes
 * @param {Search} search
 */
export function showRacks(nodes, { finds }) {
  const sorted = nodes.toSorted((a, b) => order.compare(a.name, b.name));
  const hasWords = nodes.length <= MOST_WITH_WORDS;
  cabinetHeight = hasWords ? Math.ceil(nodes.length / 4) : 16;
  racks.className = hasWords ? "roomy" : "dense";
  /** @type {Item[]} */
  const cabinets = [];
  for (let start = 0; start < sorted.length; start += cabinetHeight) {
    const held = sorted.slice(start, start + cabinetHeight);
    const items = held.map((node) => sled(node, hasWords, finds(node.object)));
    /** @param {HTMLElement} cabinet */
    const draw = (cabinet) => {
      cabinet.className = "cabinet";
      sync(cabinet, items);
    };
    cabinets.push({ key: `${start}`, tag: "div", data: items.map((item) => item.data), draw });
  }
  sync(racks, cabinets.length ? cabinets : [remark("quiet", "No storage node has reported in.")]);
  placeTabStop();
  showReadout();
}

function showReadout() {
  const sled = racks.querySelector("button:focus-visible") ?? racks.querySelector("button:hover");
  setText(
    readout,
    sled?.ariaLabel ?? "Each bar is the used part of a pool, and each dot a compute",
  );
}

racks.addEventListener("keydown", (event) => {
  const all = sleds();
  const at = all.indexOf(/** @type {HTMLButtonElement} */ (event.target));
  /** @type {Record<string, number>} */
  const places = {
    ArrowUp: at - 1,
    ArrowDown: at + 1,
    ArrowLeft: at - cabinetHeight,
    ArrowRight: at + cabinetHeight,
    Home: 0,
    End: all.length - 1,
  };
  const place = places[event.key];
  if (place === undefined || event.altKey) return;
  event.preventDefault();
  all[place]?.focus();
});
racks.addEventListener("focusin", (event) => {
  current = /** @type {HTMLElement} */ (event.target).dataset.object ?? "";
  placeTabStop();
});
for (const type of ["focusin", "focusout", "pointerover", "pointerleave"]) {
  racks.addEventListener(type, showReadout);
}

// Figures as people read them.

const UNITS = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];

/** @param {number} bytes */
export function size(bytes) {
  const power = Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), UNITS.length - 1);
  const figure = bytes / 1024 ** power;
  return `${Number(figure.toFixed(figure < 100 ? 1 : 0))} ${UNITS[power]}`;
}

/** @param {number} bytesPerSecond */
export function rate(bytesPerSecond) {
  return `${size(bytesPerSecond)}/s`;
}

/**
 * @param {number} part
 * @param {number} whole
 */
export function percent(part, whole) {
  return Math.min(Math.floor((100 * part) / Math.max(whole, 1)), 100);
}

/**
 * Never negative, though two machines' clocks may differ.
 * @param {string} start
 * @param {string} end
 */
export function secondsBetween(start, end) {
  return Math.max((Date.parse(end) - Date.parse(start)) / 1000, 0);
}

/** @param {number} seconds */
export function duration(seconds) {
  /** @param {number} unit @param {number} most */
  const count = (unit, most) => Math.floor(seconds / unit) % most;
  if (seconds > 0 && seconds < 1) return `${Math.round(seconds * 1000)}ms`;
  if (seconds < 60) return `${count(1, 60)}s`;
  if (seconds < 3600) return `${count(60, 60)}m ${count(1, 60)}s`;
  if (seconds < 86400) return `${count(3600, 24)}h ${count(60, 60)}m`;
  return `${count(86400, Infinity)}d ${count(3600, 24)}h`;
}

/**
 * @param {number} count
 * @param {string} noun
 */
export function counted(count, noun) {
  return `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
}

/**
 * An object's kind, and its name with any namespace but the usual one.
 * @param {string} object
 * @returns {[string, string]}
 */
export function kindAndName(object) {
  const [kind = "", ...rest] = object.split("/");
  return [kind, rest.join("/").replace(/^default\//, "")];
}

/**
 * @template T
 * @param {T[]} items
 * @param {(item: T) => number} of
 */
export function sum(items, of) {
  return items.reduce((total, item) => total + of(item), 0);
}

/**
 * @param {string | null} since
 * @param {string} now
 */
export function age(since, now) {
  return since ? duration(Math.floor(secondsBetween(since, now))) : "";
}

/** @param {Owner} owner */
export function user({ userId, userName }) {
  return userName ?? `user ${userId}`;
}

/**
 * The first few of `names`, and how many more there are.
 * @param {string[]} names
 */
export function few(names) {
  const rest = names.length > 3 ? ` and ${names.length - 3} more` : "";
  return names.slice(0, 3).join(", ") + rest;
}

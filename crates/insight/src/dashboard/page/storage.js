// Who holds the space: kept results, persistent storage, and each user's sum.

import { byId, line, make, section, sync } from "./dom.js";
import { counted, few, percent, size, sum, user } from "./format.js";

/** @param {Lasting} storage */
function lasting(storage) {
  const { type, capacityBytes, heldBytes, usedBy, keptFrom, health, detail } = storage;
  const capacity = capacityBytes === null ? type : `${type} of ${size(capacityBytes)}`;
  const users = usedBy.length ? `Used by ${few(usedBy)}` : "No job is using it";
  const held = heldBytes === null ? "" : ` · holds ${size(heldBytes)}`;
  const safety = health === "failed" ? "" : ", safe here until they are saved";
  return line(storage, [
    `${user(storage)} · ${capacity}${held}`,
    keptFrom ? `The results of ${keptFrom.name}${safety}` : users,
    // A kept result's own problem has just been said.
    keptFrom && health === "warning" ? "" : detail,
  ]);
}

/** @param {Limits} limits */
function limitsOf({ totalBytes, jobBytes, lastingBytes, lastingPerNodeBytes }) {
  const scopes = {
    "in all": totalBytes,
    "a job": jobBytes,
    lasting: lastingBytes,
    "lasting on a node": lastingPerNodeBytes,
  };
  const each = Object.entries(scopes).flatMap(([scope, it]) =>
    it === null ? [] : `${size(it)} ${scope}`,
  );
  return each.length ? `Quota: ${each.join(", ")}` : "";
}

/**
 * A button that searches for all that the user has.
 * @param {Account} account
 * @param {number} poolBytes
 * @returns {Item}
 */
function account({ holdings, ...it }, poolBytes) {
  const name = user({ userId: it.id, userName: it.name });
  const held = {
    "in jobs": it.jobBytes,
    persistent: it.persistentBytes,
    kept: it.keptBytes,
    cached: it.cachedBytes,
  };
  const parts = Object.entries(held).flatMap(([kind, bytes]) =>
    bytes ? `${size(bytes)} ${kind}` : [],
  );
  if (it.waitingJobs) parts.push(`${counted(it.waitingJobs, "job")} waiting`);
  const share = percent(it.usedBytes, it.limits.totalBytes ?? poolBytes);
  const whole = it.limits.totalBytes === null ? "the pools" : "the quota";
  /** @param {HTMLElement} button */
  const draw = (button) => {
    button.className = "row account";
    button.dataset.search = name;
    button.style.setProperty("--used", `${share}%`);
    const details = [parts.join(" · "), limitsOf(it.limits)].filter(Boolean);
    button.replaceChildren(
      make("span", "name", name),
      make("span", "figure", `${size(it.usedBytes)} used, ${share}% of ${whole}`),
      make("span", "gauge"),
      ...details.map((text) => make("span", "detail", text)),
    );
  };
  return { key: `${it.id}`, tag: "button", data: [it, share], draw };
}

/**
 * @param {View} view
 * @param {Search} search
 */
export function showStorage({ persistentStorage, users, nodes }, { finds, matches }) {
  /** @param {string} title @param {boolean} isKept */
  const list = (title, isKept) => {
    const all = persistentStorage.filter((it) => (it.keptFrom !== null) === isKept);
    const isKnown = all.every((it) => it.heldBytes !== null);
    const held = isKnown ? `${size(sum(all, (it) => it.heldBytes ?? 0))} used` : "";
    return section(title, held, all.filter((it) => finds(it.object)).map(lasting));
  };
  const poolBytes = sum(nodes, (node) => node.totalBytes);
  const found = users.filter(
    (it) =>
      [it.name ?? "", `user ${it.id}`].some(matches) ||
      it.holdings.some(({ object }) => finds(object)),
  );
  sync(byId("storage"), [
    ...list("Kept results", true),
    ...list("Persistent storage", false),
    ...section(
      "Usage by user",
      counted(users.length, "user"),
      found.map((it) => account(it, poolBytes)),
    ),
  ]);
}

// Each job's life as a bar, divided into its states.

import { byId, capped, make, opener, remark, sign, sync } from "./dom.js";
import { counted, duration, rate, secondsBetween, size } from "./format.js";

/** @type {Record<string, string>} */
const PHASES = { DataIn: "in", Running: "run", DataOut: "out", Idle: "idle" };
const LEGEND = {
  prepare: "setting up or down",
  in: "data in",
  run: "running",
  out: "data out",
  idle: "idle",
};

/**
 * @param {Job} job
 * @param {string} now
 */
function bar(job, now) {
  const lengths = job.timeline.map((span) => secondsBetween(span.start, span.end ?? now));
  const total = lengths.reduce((sum, seconds) => sum + seconds, 0);
  const spans = job.timeline.flatMap((span, at) => {
    const seconds = lengths[at] ?? 0;
    const share = seconds / Math.max(total, 0.001);
    // Every state is shown, however short, but not every pause between two.
    if (span.state === "Idle" && span.end && share < 0.02) return [];
    const words = `${span.state} ${duration(seconds)}`;
    const open = span.end ? "" : ` open ${job.health}`;
    const element = make(
      "span",
      `span ${PHASES[span.state] ?? "prepare"}${open}`,
      make("span", "", words),
    );
    element.style.flexGrow = `${1000 * share}`;
    element.title = words;
    return [element];
  });
  return [make("span", "bar", ...spans), make("span", "figure", duration(total))];
}

/** @param {Job} job */
function news({ copy, detail, health }) {
  if (!copy || health === "failed") return detail;
  const { percent, totalBytes, direction, bytesPerSecond } = copy;
  return `${percent}% of ${size(totalBytes)} copied ${direction}, at ${rate(bytesPerSecond)}`;
}

/**
 * @param {Job} job
 * @param {string} now
 */
function content(job, now) {
  const words = make("span", "news", make("b", "", job.state), news(job));
  const owner = make("span", "owner", `job ${job.jobId} · user ${job.userId}`);
  return [sign(job.health), make("span", "name", job.name), ...bar(job, now), owner, words];
}

/**
 * @param {Job} job
 * @returns {Item}
 */
function ended(job) {
  const last = job.timeline.at(-1);
  /** @param {HTMLElement} element */
  const draw = (element) => {
    element.className = "job ended";
    const gone = { ...job, state: "Deleted", detail: "", copy: null };
    element.replaceChildren(
      ...content({ ...gone, health: "ready" }, last?.end ?? last?.start ?? ""),
    );
  };
  return { key: `${job.object} ${job.timeline[0]?.start}`, tag: "div", data: job, draw };
}

/**
 * @param {View} view
 * @param {(name: string) => boolean} isFound
 */
export function showJobs({ jobs, endedJobs, time }, isFound) {
  /** @param {Job} job */
  const isShown = (job) => isFound(job.name) || isFound(job.jobId);
  const live = jobs
    .filter(isShown)
    .map((job) => opener(job.object, `job ${job.health}`, [job, time], () => content(job, time)));
  const items = capped([...live, ...endedJobs.filter(isShown).map(ended)]);
  const none = jobs.length
    ? `None of ${counted(jobs.length, "job")} has that name.`
    : "There are no jobs.";
  sync(byId("jobs"), items.length ? items : [remark("quiet", none)]);
}

byId("legend").append(
  ...Object.entries(LEGEND).map(([phase, words]) => make("span", `key ${phase}`, words)),
);

// Jobs: those at work, each with its life as a bar, those that wait their turn, and those that have ended.

import { byId, capped, line, make, opener, remark, section, sign, sync } from "./dom.js";
import { age, counted, duration, secondsBetween, size, user } from "./format.js";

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
    return [element];
  });
  return [make("span", "bar", ...spans), make("span", "figure", duration(total))];
}

/** @param {Job | EndedJob} job */
function owner(job) {
  return `job ${job.jobId} · ${user(job)}`;
}

/**
 * @param {Job} job
 * @param {View} view
 */
function atWork(job, { time, copies, isCurrent }) {
  const news = isCurrent ? (job.health === "working" && copies[job.object]) || job.detail : "";
  const held = job.heldBytes ? ` · ${size(job.heldBytes)}` : "";
  return opener(job.object, `job ${job.health}`, [job, time, news], () => [
    sign(job.health),
    make("span", "name", job.name),
    ...bar(job, time),
    make("span", "owner", owner(job) + held),
    make("span", "news", make("b", "", job.state), " ", news),
  ]);
}

/**
 * @param {Job} job
 * @param {string} now
 */
function waiting(job, now) {
  const state = `${age(job.since, now)} for ${job.waitsFor}`;
  return line({ ...job, state }, [owner(job), job.detail]);
}

/**
 * @param {EndedJob} job
 * @param {string} now
 */
function ended(job, now) {
  const staged = Object.entries({ in: job.stagedIn, out: job.stagedOut });
  const bytes = staged.flatMap(([way, { bytes }]) => (bytes ? `${size(bytes)} staged ${way}` : []));
  const state = `${job.state}, ${age(job.since, now)} ago`;
  return line({ ...job, state }, [[owner(job), ...bytes].join(" · "), job.detail]);
}

/**
 * @param {View} view
 * @param {Search} search
 */
export function showJobs(view, { finds }) {
  const { jobs, endedJobs, time } = view;
  const [working, queued] = [jobs.filter((it) => !it.waitsFor), jobs.filter((it) => it.waitsFor)];
  queued.sort((a, b) => Date.parse(a.since ?? time) - Date.parse(b.since ?? time));
  /** @param {Row} row */
  const isFound = (row) => finds(row.object);

  const items = capped(working.filter(isFound).map((job) => atWork(job, view)));
  const none = working.length
    ? `The search finds none of ${counted(working.length, "job")}.`
    : "No job is at work.";
  sync(
    byId("jobs"),
    items.length ? items : [remark("quiet", view.isCurrent ? none : "Not known.")],
  );
  sync(byId("other-jobs"), [
    ...section(
      "Waiting",
      "the earliest first",
      queued.filter(isFound).map((it) => waiting(it, time)),
    ),
    ...section(
      "History",
      "the latest first",
      endedJobs.filter(isFound).map((it) => ended(it, time)),
    ),
  ]);
}

byId("legend").append(
  ...Object.entries(LEGEND).map(([phase, words]) => make("span", `key ${phase}`, words)),
);

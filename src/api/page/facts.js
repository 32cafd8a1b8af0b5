// A job's facts and its tasks, as elements.

import { cell, h } from "./dom.js";
import { linkTo } from "./place.js";
import { commandOf, duration, further, several, time } from "./words.js";

/** @param {Job} job */
export function facts(job) {
  const [start, progress] = [job.started_warm ? "warm" : "cold", job.status?.progress];
  const all = {
    Name: job.name,
    Command: commandOf(job),
    State: h("span", { class: job.state }, job.state, job.exit_code !== null && `, exit code ${job.exit_code}`),
    Progress: typeof progress === "number" && `${Math.round(100 * progress)}%`,
    "It says": !job.failure && job.status?.message,
    // The master takes only http and https.
    "Its own page": job.status?.url && h("a", { href: job.status.url, rel: "noreferrer" }, job.status.url),
    "Why it waits": job.waiting?.detail,
    "Failed task": culprit(job),
    "Its input": job.failure?.input,
    Warning: job.warnings?.join("\n"),
    Failure: job.failure && `${job.failure.reason}\n${job.failure.stderr_tail}`.trim(),
    Queue: `${job.queue}, priority ${job.priority}`,
    User: job.user,
    Tags: job.tags.join(", "),
    Tasks: job.stages ? counts(job.progress) : work(job),
    Stages: job.stages?.map((stage) => `${stage.name}: ${stage.state}; ${work(stage)}`).join("\n"),
    Output:
      job.output_truncated &&
      h("span", { class: "failed" }, "Some was dropped, since it was over the limit on output."),
    Submitted:
      time(job.submitted_at) +
      (job.started_at ? `, and started ${start} after ${duration(job.submitted_at, job.started_at)}` : ""),
  };
  return Object.entries(all).flatMap(([key, value]) => (value ? [h("dt", { key }, key), h("dd", { key }, value)] : []));
}

/** @param {Job} job */
function culprit({ failure, stages }) {
  if (typeof failure?.task !== "number") return undefined;
  const stage = (stages && failure.stage) ?? "";
  const href = linkTo({ stage, task: String(failure.task), attempt: "", stream: "stderr" });
  return h("a", { href }, `task ${failure.task}`, stage && ` of stage ${stage}`, failure.host && ` on ${failure.host}`);
}

/** @param {Record<string, number>} progress */
function counts(progress) {
  const states = Object.entries(progress).filter(([state, count]) => count && state !== "total");
  return states.map(([state, count]) => `${count.toLocaleString()} ${state}`).join(", ") || "no tasks";
}

/** @param {Work} it */
const work = (it) => `${counts(it.progress)}; each ${it.memory_mb} MB and ${several(it.vcores, "vcore")}${further(it)}`;

/** @param {Job} job @param {Task} task @param {number} attempt */
export const logOf = (job, task, attempt) => ({
  stage: job.stages && task.stage,
  task: String(task.index),
  attempt: String(attempt),
});

/** A row for each attempt. @param {Job} job @param {Task} task @param {LogName | undefined} shown */
export function rows(job, task, shown) {
  const name = job.stages ? `${task.stage} ${task.index}` : String(task.index);
  if (!task.attempts.length)
    return [h("tr", { key: name }, cell(name), cell(""), h("td", { class: task.state, colspan: "4" }, task.state))];
  return task.attempts.map((it) => {
    const log = logOf(job, task, it.number);
    const isShown = shown && log.stage === shown.stage && log.task === shown.task && log.attempt === shown.attempt;
    const link = { href: linkTo(log), "aria-label": `Log of task ${name}, attempt ${it.number}` };
    return h(
      "tr",
      { key: `${name} ${it.number}`, "aria-current": isShown ? "true" : undefined },
      h("td", { title: task.input }, name),
      cell(h("a", link, `${it.number}: log`)),
      cell(it.state, it.state),
      h("td", { title: it.worker }, it.host, it.locality && ` (${it.locality})`),
      cell(duration(it.started_at, it.ended_at), "number"),
      cell(it.state === "running" ? task.status : it.reason),
    );
  });
}

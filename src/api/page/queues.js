// The queue tree, and the lists of queues to choose from.

import { cell, fill, h, jobLink, part, patch } from "./dom.js";
import { further } from "./words.js";

const LINKS = 3;

/** Each parent comes before its children. @param {Queue[]} queues */
export function showQueues(queues) {
  fill("queues", queues.map(row), "");
  const option = (/** @type {Queue} */ { path }) => h("option", { key: path }, path);
  const leaves = queues.filter(({ path }, index) => !queues[index + 1]?.path.startsWith(`${path}.`));
  patch(part("queue-filter"), [h("option", { value: "" }, "any"), ...queues.slice(1).map(option)]);
  patch(part("target"), leaves.map(option));
}

/** @param {Queue} queue */
function row(queue) {
  const shares = {
    used: queue.absolute_used_capacity,
    guaranteed: queue.absolute_capacity,
    maximum: queue.absolute_maximum_capacity,
  };
  const bars = Object.entries(shares).map(([kind, share]) =>
    h("i", { class: kind, style: `width: ${Math.min(share, 100)}%` }),
  );
  const names = queue.path.split(".");
  const resting = queue.jobs_in_backoff;
  return h(
    "tr",
    { key: queue.path },
    h(
      "td",
      { title: queue.path, style: `padding-left: ${names.length - 1}em` },
      names.at(-1),
      h("span", { class: "quiet" }, further(queue.used)),
      queue.state === "STOPPED" && h("span", { class: "failed" }, " stopped"),
    ),
    cell(h("div", { class: "share" }, ...bars.reverse())),
    ...Object.values(shares).map((share) => cell(`${Number(share.toFixed(1))}%`, "number")),
    cell(queue.unfinished_jobs.toLocaleString(), "number"),
    cell(queue.pending_tasks.toLocaleString(), "number"),
    h(
      "td",
      {},
      ...resting.slice(0, LINKS).flatMap((id) => [jobLink(id), " "]),
      resting.length > LINKS && `and ${resting.length - LINKS} more`,
    ),
  );
}

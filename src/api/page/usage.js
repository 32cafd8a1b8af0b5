// Who has used how much of the pool.

import { get, now } from "./api.js";
import { cell, fill, find, h, say } from "./dom.js";
import { length, percent, time } from "./words.js";

/** Usage is fetched less often than the rest: its totals are hourly, and take the master longer. */
const INTERVAL = 10_000;
/** @type {Record<string, string>} */
const NAMES = { "": "(none)", "*": "(others)" };
const [by, period] = [find("by", HTMLSelectElement), find("period", HTMLSelectElement)];
let last = { question: "", at: 0 };

export async function updateUsage() {
  const asked = { question: `${by.value} ${period.value}`, at: Date.now() };
  if (asked.question === last.question && asked.at - last.at < INTERVAL) return;
  /** @type {Usage} */
  const usage = await get("usage", { by: by.value, since: new Date(now() - 86_400_000 * +period.value).toISOString() });
  last = asked;
  const rows = usage.rows.map((it) => row(Object.hasOwn(NAMES, it.name) ? NAMES[it.name] : it.name, it));
  fill("usage", rows.length ? [...rows, row("(all)", usage.total)] : [], "Nothing was used in this time.");
  const idle = percent(usage.idle_worker_seconds / usage.worker_seconds);
  const workers = `Workers were idle for ${idle} of their ${length(1000 * usage.worker_seconds)}`;
  say("idleness", usage.since && usage.worker_seconds ? `${workers} since ${time(usage.since)}.` : "");
}

/** @param {string} name @param {UsageRow} it */
function row(name, it) {
  const amounts = [it.jobs, it.memory_mb_seconds, it.vcore_seconds, it.gpu_seconds];
  const waits = [it.mean_wait_seconds, it.longest_wait_seconds];
  const figures = [
    ...amounts.map((amount) => amount.toLocaleString(undefined, { maximumFractionDigits: amount < 100 ? 1 : 0 })),
    ...waits.map((seconds) => (it.jobs ? length(1000 * Number(seconds)) : "")),
    it.warm_share === null ? "" : percent(it.warm_share),
  ];
  return h("tr", {}, cell(name), ...figures.map((figure) => cell(figure, "number")));
}

// Signing in, and the loop that keeps the page current.

import { dropToken, get, hasToken, keepToken, Refusal } from "./api.js";
import { find, part, say } from "./dom.js";
import { JobPanel } from "./job.js";
import { JobList } from "./jobs.js";
import { showQueues } from "./queues.js";
import { Timeline } from "./timeline.js";
import { time } from "./words.js";
import { showWorkers } from "./workers.js";

const INTERVAL = 1000;
const SILENT =
  "The master does not answer. If YARN has restarted it, it has a new address: follow the tracking link again.";
const token = find("token", HTMLInputElement);
/** Ends the pause between two updates or, during an update, skips the next pause. */
let wake = () => {};
const refresh = () => wake();
const [jobs, job, timeline] = [new JobList(refresh), new JobPanel(refresh), new Timeline(refresh)];
const chosenJob = () => /^#job=(\w+)(&|$)/.exec(location.hash)?.[1] ?? null;

async function update() {
  /** @type {[Pool, {queues: Queue[]}, {workers: PoolWorker[]}]} */
  const [pool, { queues }, { workers }] = await Promise.all([get("pool"), get("queues"), get("workers")]);
  showSignedIn(true);
  document.title = `${pool.name} · Mitten`;
  say("pool-name", pool.name);
  const facts = [
    `${pool.state} since ${time(pool.started_at)}`,
    pool.application_id ?? pool.provider,
    pool.user,
    `v${pool.version}`,
  ];
  say("pool-facts", facts.join(" · "));
  say("warning", pool.delegation?.warning ?? "");
  showQueues(queues);
  showWorkers(workers, pool);
  await Promise.all([jobs.update(chosenJob()), job.update(chosenJob()), timeline.update(workers, chosenJob())]);
}

/** @param {boolean} isSignedIn */
function showSignedIn(isSignedIn) {
  part("sign-in").hidden = isSignedIn;
  part("pool").hidden = part("sign-out").hidden = !isSignedIn;
  if (!isSignedIn) token.focus();
}

/** @param {unknown} [error] */
function showTrouble(error) {
  say("trouble", error instanceof Refusal ? error.message : error ? SILENT : "");
  document.body.classList.toggle("stale", Boolean(error));
  if (error instanceof Refusal && error.status === 401) {
    dropToken();
    showSignedIn(false);
  } else if (error) console.warn(error);
}

function closeJob() {
  const link = document.querySelector("#jobs [aria-current] a");
  (link instanceof HTMLElement ? link : part("lanes")).focus();
  history.pushState(null, "", location.pathname);
  refresh();
}

part("sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  keepToken(token.value.trim());
  token.value = "";
  refresh();
});
part("sign-out").addEventListener("click", () => {
  dropToken();
  location.reload();
});
part("close").addEventListener("click", closeJob);
addEventListener("keydown", (event) => event.key === "Escape" && chosenJob() && closeJob());
addEventListener("hashchange", refresh);
document.addEventListener("visibilitychange", refresh);

if (!hasToken()) showSignedIn(false);
for (;;) {
  const woken = new Promise((resolve) => {
    wake = () => resolve(undefined);
  });
  if (hasToken() && !document.hidden) await update().then(showTrouble, showTrouble);
  const timer = setTimeout(refresh, INTERVAL);
  await woken;
  clearTimeout(timer);
}

// Signing in, and the loop that keeps the page current.

import { dropToken, get, hasToken, isBehindGateway, keepToken, Refusal, Silence } from "./api.js";
import { find, part, say } from "./dom.js";
import { JobPanel } from "./job.js";
import { JobList } from "./jobs.js";
import { linkToJob, mirror, place, watch } from "./place.js";
import { showQueues } from "./queues.js";
import { Timeline } from "./timeline.js";
import { updateUsage } from "./usage.js";
import { time } from "./words.js";
import { showWorkers } from "./workers.js";

const INTERVAL = 1000;
const token = find("token", HTMLInputElement);
/** Ends the pause between two updates or, during an update, skips the next pause. */
let wake = () => {};
const refresh = () => wake();
const [jobs, job, timeline] = [new JobList(refresh), new JobPanel(refresh), new Timeline()];
/** The pool as it was last seen. @type {Pool | undefined} */
let known;

async function update() {
  /** @type {[Pool, {queues: Queue[]}, {workers: PoolWorker[]}]} */
  const [pool, { queues }, { workers }] = await Promise.all([get("pool"), get("queues"), get("workers")]);
  known = pool;
  showSignedIn(true);
  document.title = `${pool.name} · Mitten`;
  say("pool-name", pool.name);
  const facts = [
    `${pool.state} since ${time(pool.started_at)}`,
    pool.application_id ?? pool.provider,
    `owned by ${pool.user}`,
    `v${pool.version}`,
  ];
  say("pool-facts", facts.join(" · "));
  say("caller", `Signed in as ${pool.caller}`);
  say("warning", pool.delegation?.warning ?? "");
  showQueues(queues);
  mirror();
  showWorkers(workers, pool);
  await Promise.all([jobs.update(), job.update(pool), timeline.update(workers), updateUsage()]);
  job.reveal();
}

/** @param {boolean} isSignedIn */
function showSignedIn(isSignedIn) {
  part("sign-in").hidden = isSignedIn;
  part("pool").hidden = part("sign-out").hidden = !isSignedIn;
  if (!isSignedIn) token.focus();
}

/** Loads the page anew, which leaves nothing of this user's in it. */
const startOver = () => location.replace(location.pathname);

function adviceOnSilence() {
  const trying = "This page keeps trying.";
  if (isBehindGateway()) return `The gateway does not answer, or is waiting for the pool's next master. ${trying}`;
  const link = known?.provider === "yarn" ? ", and YARN's tracking link leads to it" : "";
  const moved = `A new master may have a new address: "mitten pool status" prints it${link}.`;
  return `The master does not answer. If the pool has stopped, "mitten pool start" starts it. ${moved} ${trying}`;
}

/** @param {unknown} [error] */
function showTrouble(error) {
  say("trouble", error instanceof Silence ? adviceOnSilence() : error instanceof Error ? error.message : "");
  document.body.classList.toggle("stale", Boolean(error));
  if (error instanceof Refusal && error.status === 401) {
    // The token is kept for the reload, so that the new page too is told why it is refused.
    if (known) return startOver();
    dropToken();
    showSignedIn(false);
  } else if (error) console.warn(error);
}

function moved() {
  mirror();
  job.turn();
  refresh();
}

function closeJob() {
  const link = document.querySelector("#jobs [aria-current] a");
  (link instanceof HTMLElement ? link : part("lanes")).focus();
  history.pushState(null, "", linkToJob(""));
  moved();
}

/** A finger cannot hover, so a tap shows an element's title. @param {PointerEvent} event */
function showTitle({ pointerType, target }) {
  const titled = pointerType === "touch" && target instanceof Element ? target.closest("[title]") : null;
  say("tip", titled?.getAttribute("title") ?? "");
}

addEventListener("submit", (event) => event.preventDefault());
part("sign-in").addEventListener("submit", () => {
  keepToken(token.value.trim());
  token.value = "";
  refresh();
});
part("sign-out").addEventListener("click", () => {
  dropToken();
  startOver();
});
part("close").addEventListener("click", closeJob);
addEventListener("keydown", (event) => event.key === "Escape" && place().job && closeJob());
addEventListener("pointerup", showTitle);
document.addEventListener("visibilitychange", refresh);
watch(moved);
moved();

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

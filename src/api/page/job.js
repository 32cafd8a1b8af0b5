// The panel of the job that the URL names. A link may name a log too, as in `#job=ID&task=0&attempt=1&stream=stderr`.

import { Actions } from "./actions.js";
import { get, Refusal } from "./api.js";
import { fill, find, Pages, part, patch, say } from "./dom.js";
import { facts, logOf, rows } from "./facts.js";
import { Log } from "./log.js";
import { amend, place } from "./place.js";

const state = find("task-state", HTMLSelectElement);
const stream = find("stream", HTMLSelectElement);

export class JobPanel {
  /** @type {string | undefined} */ #id;
  /** @type {Log | undefined} */ #log;
  /** What the log was opened for. */ #logKey = "";
  #isInView = false;

  /** @param {() => void} refresh */
  constructor(refresh) {
    this.pages = new Pages("tasks", refresh);
    this.actions = new Actions(refresh);
  }

  /** Switches to the job in the URL without waiting, so that the last job is never shown under the next one's name. */
  turn() {
    const id = /^\w+$/.exec(place().job ?? "")?.[0];
    if (id === this.#id) return;
    [this.#id, this.#log, this.#logKey, this.#isInView] = [id, undefined, "", false];
    this.actions.show();
    Log.clear();
    for (const name of ["absence", "facts", "tasks"]) say(name, "");
    say("job-title", `Job ${id}`);
    part("job").hidden = !id;
    part("job-title").focus({ preventScroll: true });
  }

  /** @param {Pool} pool */
  async update(pool) {
    const [id, filter] = [this.#id, state.value];
    if (!id) return;
    try {
      /** @type {[Job, {tasks: Task[], next: string | null}]} */
      const [job, { tasks, next }] = await Promise.all([
        get(`jobs/${id}`),
        get(`jobs/${id}/tasks`, { limit: "50", state: filter, cursor: this.pages.cursorOf(`${id} ${filter}`) }),
      ]);
      if (id !== this.#id) return;
      say("absence", "");
      this.actions.show(job);
      part("task-pages").hidden = !this.pages.show(next);
      if (!place().task) amend(mostTelling(job, tasks));
      patch(part("facts"), facts(job));
      this.#openLog(job, pool);
      const none = filter ? `No task is ${filter}.` : "Its input has yet to be made.";
      fill(
        "tasks",
        tasks.flatMap((task) => rows(job, task, this.#log?.name)),
        none,
      );
    } catch (error) {
      if (!(error instanceof Refusal && [400, 403, 404].includes(error.status))) throw error;
      if (id === this.#id) say("absence", error.message);
    }
    await this.#log?.update();
  }

  /** Scrolls the panel into view. That is done once for each job, when all that is above the panel has its size. */
  reveal() {
    if (this.#isInView || !this.#id) return;
    this.#isInView = true;
    part("job").scrollIntoView({ block: "nearest" });
  }

  /** A new master may have the output in other places, so it is read anew. @param {Job} job @param {Pool} pool */
  #openLog(job, pool) {
    const { stage = job.stages?.[0].name, task, attempt } = place();
    if (!task) return;
    const name = { stage: job.stages && stage, task, attempt, stream: stream.value };
    const key = JSON.stringify([name, pool.started_at]);
    if (key !== this.#logKey) [this.#log, this.#logKey] = [new Log(job.id, name), key];
  }
}

/** The log to show until the reader chooses another. @param {Job} job @param {Task[]} tasks */
function mostTelling(job, tasks) {
  const { stage, task } = job.failure ?? {};
  if (typeof task === "number") return { stage: (job.stages && stage) ?? "", task: String(task) };
  const started = tasks.filter(({ attempts }) => attempts.length);
  const chosen = started.find(({ state }) => state === "failed") ?? started[0];
  return chosen ? logOf(job, chosen, chosen.attempts.length) : {};
}

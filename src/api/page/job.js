// One job: its facts, tasks and logs, and what can be done to it.

import { get, Refusal, send, withQuery } from "./api.js";
import { cell, fill, find, h, Pages, part, patch, say } from "./dom.js";
import { commandOf, duration, further, several, time } from "./words.js";

const MAX_LOG_LETTERS = 500_000;
const priority = find("priority", HTMLInputElement);
const target = find("target", HTMLSelectElement);
const stream = find("stream", HTMLSelectElement);

export class JobPanel {
  /** @type {string | null} */ #id = null;
  /** The attempt whose log was chosen. @type {Record<string, string | undefined> | undefined} */ #chosen;
  #logPath = "";
  #link = "";
  #reading = new AbortController();

  /** @param {() => void} refresh */
  constructor(refresh) {
    this.pages = new Pages("tasks", refresh);
    /** @param {Event} event @param {string} method @param {object} [change] */
    const act = async (event, method, change) => {
      event.preventDefault();
      const sent = send(`jobs/${this.#id}`, { method, body: JSON.stringify(change) });
      say(
        "refusal",
        await sent.then(
          () => "",
          (error) => error.message,
        ),
      );
      refresh();
    };
    part("reprioritise").addEventListener("submit", (event) =>
      act(event, "PATCH", { priority: priority.valueAsNumber }),
    );
    part("move").addEventListener("submit", (event) => act(event, "PATCH", { queue: target.value }));
    part("kill").addEventListener("click", (event) => confirm(`Kill ${this.#id}?`) && act(event, "DELETE"));
    stream.addEventListener("change", refresh);
    part("tasks").addEventListener("click", (event) => {
      if (event.target instanceof HTMLButtonElement) this.#chosen = { ...event.target.dataset };
      refresh();
    });
  }

  /** @param {string | null} id */
  async update(id) {
    const isNew = id !== this.#id;
    if (isNew) this.#turnTo(id);
    if (!id) return;
    if (location.hash !== this.#link) this.#followLink();
    try {
      /** @type {[Job, {tasks: Task[], next: string | null}]} */
      const [job, { tasks, next }] = await Promise.all([
        get(`jobs/${id}`),
        get(`jobs/${id}/tasks`, { limit: "50", cursor: this.pages.cursor }),
      ]);
      if (isNew) [priority.value, target.value] = [String(job.priority), job.queue];
      patch(part("facts"), facts(job));
      part("actions").hidden = job.ended_at !== null;
      part("task-pages").hidden = !this.pages.show(next);
      const started = tasks.filter((task) => task.attempts.length);
      const telling = started.find((task) => task.state === "failed") ?? started[0];
      const shown = this.#chosen ?? (telling && logOf(telling, telling.attempts.length));
      fill(
        "tasks",
        tasks.flatMap((task) => rows(task, job, shown)),
        "Its input has yet to be made.",
      );
      if (shown) this.#showLog(shown);
    } catch (error) {
      if (!(error instanceof Refusal && [403, 404].includes(error.status))) throw error;
      say("refusal", error.message);
    }
  }

  /** @param {string | null} id */
  #turnTo(id) {
    [this.#id, this.#chosen, this.#logPath, this.#link] = [id, undefined, "", ""];
    this.#reading.abort();
    this.pages.rewind();
    for (const name of ["refusal", "facts", "tasks", "log"]) say(name, "");
    say("job-title", `Job ${id}`);
    say("log-title", "Log");
    part("actions").hidden = true;
    part("job").hidden = !id;
    if (id) part("job-title").focus();
  }

  /** A link may name a log, as in `#job=ID&task=0&attempt=1&stream=stderr`. */
  #followLink() {
    this.#link = location.hash;
    const { stage = "main", task, attempt, stream: named } = Object.fromEntries(new URLSearchParams(this.#link));
    if (task && attempt) this.#chosen = { stage, task, attempt };
    if (named === "stdout" || named === "stderr") stream.value = named;
  }

  /** Follows it, unless that is being done. @param {Record<string, string | undefined>} attempt */
  async #showLog(attempt) {
    const path = withQuery(`jobs/${this.#id}/logs`, { ...attempt, stream: stream.value, follow: "true" });
    if (path === this.#logPath) return;
    this.#reading.abort();
    const reading = new AbortController();
    [this.#logPath, this.#reading] = [path, reading];
    const log = part("log");
    log.replaceChildren();
    say("log-title", `Log of task ${attempt.task}, attempt ${attempt.attempt}`);
    try {
      const reader = (await send(path, { signal: reading.signal })).body
        ?.pipeThrough(new TextDecoderStream())
        .getReader();
      for (let room = MAX_LOG_LETTERS; room > 0; ) {
        const text = (await reader?.read())?.value;
        if (text === undefined || reading.signal.aborted) return;
        const isAtEnd = log.scrollTop + log.clientHeight >= log.scrollHeight - 4;
        log.append(text.slice(0, room));
        if (isAtEnd) log.scrollTop = log.scrollHeight;
        room -= text.length;
      }
      log.append(h("b", {}, `\nThe rest is left out here: mitten logs ${this.#id} prints it all.`));
      reading.abort();
    } catch (error) {
      if (reading.signal.aborted) return;
      log.append(h("b", {}, `\n${error instanceof Refusal ? error.message : "The log broke off."}`));
      // It is read again when the master is back.
      if (!(error instanceof Refusal)) this.#logPath = "";
    }
  }
}

/** @param {Task} task @param {number} attempt */
const logOf = (task, attempt) => ({ stage: task.stage, task: String(task.index), attempt: String(attempt) });

/** @param {Job} job */
function facts(job) {
  const tasks = Object.entries(job.progress).filter(([state, count]) => count && state !== "total");
  const start = job.started_warm ? "warm" : "cold";
  const all = {
    Name: job.name,
    Command: commandOf(job),
    State: h("span", { class: job.state }, job.state, job.exit_code !== null && `, exit code ${job.exit_code}`),
    Progress:
      job.status?.progress !== undefined && job.status.progress !== null && `${Math.round(100 * job.status.progress)}%`,
    "It says": !job.failure && job.status?.message,
    // The master takes only http and https.
    "Its own page": job.status?.url && h("a", { href: job.status.url, rel: "noreferrer" }, job.status.url),
    "Why it waits": job.waiting?.detail,
    Failure: job.failure && `${job.failure.reason}\n${job.failure.stderr_tail}`.trim(),
    Queue: `${job.queue}, priority ${job.priority}`,
    User: job.user,
    Tags: job.tags.join(", "),
    Tasks: `${tasks.map(([state, count]) => `${count} ${state}`).join(", ")}; each ${job.memory_mb} MB and ${several(job.vcores, "vcore")}${further(job)}`,
    Stages: job.stages?.map(({ name, state }) => `${name}: ${state}`).join("\n"),
    Submitted:
      time(job.submitted_at) +
      (job.started_at ? `, and started ${start} after ${duration(job.submitted_at, job.started_at)}` : ""),
  };
  return Object.entries(all).flatMap(([key, value]) => (value ? [h("dt", { key }, key), h("dd", { key }, value)] : []));
}

/** @param {Task} task @param {Job} job @param {Record<string, string | undefined> | undefined} shown */
function rows(task, job, shown) {
  const name = job.stages ? `${task.stage} ${task.index}` : String(task.index);
  if (!task.attempts.length)
    return [h("tr", { key: name }, cell(name), cell(""), h("td", { class: task.state, colspan: "4" }, task.state))];
  return task.attempts.map((it) => {
    const log = Object.entries(logOf(task, it.number));
    const data = Object.fromEntries(log.map(([field, value]) => [`data-${field}`, value]));
    return h(
      "tr",
      {
        key: `${name} ${it.number}`,
        "aria-current": log.every(([field, value]) => shown?.[field] === value) ? "true" : undefined,
      },
      cell(name),
      cell(h("button", { ...data, "aria-label": `Log of task ${name}, attempt ${it.number}` }, `${it.number}: log`)),
      cell(it.state, it.state),
      h("td", { title: it.worker }, it.host, it.locality && ` (${it.locality})`),
      cell(duration(it.started_at, it.ended_at), "number"),
      cell(it.reason),
    );
  });
}

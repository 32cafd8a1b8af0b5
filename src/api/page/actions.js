// What can be done to the job that is shown.

import { Refusal, send } from "./api.js";
import { find, part, say } from "./dom.js";
import { place } from "./place.js";

const priority = find("priority", HTMLInputElement);
const target = find("target", HTMLSelectElement);

export class Actions {
  /** @type {Job | undefined} */ #job;
  /** Whether the message is about an outage, and so goes when the master answers again. */
  #wasUnheard = false;

  /** @param {() => void} refresh */
  constructor(refresh) {
    part("reprioritise").addEventListener("submit", async () => {
      const job = await this.#act("PATCH", { priority: priority.valueAsNumber });
      // The pool may have capped the priority.
      if (job) priority.value = String(job.priority);
      refresh();
    });
    part("move").addEventListener("submit", () => this.#act("PATCH", { queue: target.value }).then(refresh));
    part("kill").addEventListener("click", () => {
      if (this.#isCurrent(this.#job) && confirm(`Kill ${this.#job?.id}?`)) this.#act("DELETE").then(refresh);
    });
  }

  /** A field keeps what was typed into it until the job itself changes. @param {Job} [job] */
  show(job) {
    if (job && job.priority !== this.#job?.priority) priority.value = String(job.priority);
    if (job && job.queue !== this.#job?.queue) target.value = job.queue;
    if (!job || this.#wasUnheard) say("refusal", "");
    [this.#job, this.#wasUnheard] = [job, false];
    part("actions").hidden = !job || job.ended_at !== null;
  }

  /**
   * Whether the URL still names this job. The URL changes a moment before the page hears of it.
   * @param {Job | undefined} job
   */
  #isCurrent(job) {
    return job && job.id === place().job;
  }

  /** @param {string} method @param {object} [change] @returns {Promise<Job | undefined>} */
  async #act(method, change) {
    const job = this.#job;
    if (!this.#isCurrent(job)) return;
    say("refusal", "");
    try {
      const changed = await (await send(`v1/jobs/${job?.id}`, {}, { method, body: JSON.stringify(change) })).json();
      if (this.#isCurrent(job)) return changed;
    } catch (error) {
      if (!this.#isCurrent(job)) return;
      this.#wasUnheard = !(error instanceof Refusal) || error.status === 503;
      say("refusal", error instanceof Refusal ? error.message : "There was no answer, so it may not have been done.");
    }
  }
}

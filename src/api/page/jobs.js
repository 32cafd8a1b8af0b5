// The list of jobs: one page of it, filtered by the master.

import { get } from "./api.js";
import { cell, fill, find, h, jobLink, Pages } from "./dom.js";
import { place } from "./place.js";
import { commandOf, duration, time } from "./words.js";

const filters = find("filters", HTMLFormElement);

export class JobList {
  /** @param {() => void} refresh */
  constructor(refresh) {
    this.pages = new Pages("jobs", refresh);
  }

  async update() {
    const query = Object.fromEntries([...new FormData(filters)].map(([name, value]) => [name, String(value).trim()]));
    /** @type {{jobs: Job[], next: string | null}} */
    const { jobs, next } = await get("jobs", {
      ...query,
      limit: "25",
      cursor: this.pages.cursorOf(JSON.stringify(query)),
    });
    const none = Object.values(query).some(Boolean) ? "No job matches." : "No jobs yet. Try: mitten run -- hostname";
    fill(
      "jobs",
      jobs.map((job) => row(job, job.id === place().job)),
      none,
    );
    this.pages.show(next);
  }
}

/** @param {Job} job @param {boolean} isChosen */
function row(job, isChosen) {
  const why = job.waiting && h("span", { class: "quiet" }, ` (${job.waiting.reason.replace("_", " ")})`);
  return h(
    "tr",
    { key: job.id, "aria-current": isChosen ? "true" : undefined },
    cell(jobLink(job.id)),
    cell((job.name || commandOf(job)).slice(0, 300)),
    h("td", { class: job.state, title: job.waiting?.detail ?? job.failure?.reason }, job.state, why),
    cell(job.queue),
    cell(job.priority, "number"),
    cell(`${job.progress.succeeded}/${job.progress.total}`, "number"),
    cell(job.user, "extra"),
    cell(job.tags.join(", "), "extra"),
    cell(time(job.submitted_at), "extra"),
    cell(duration(job.submitted_at, job.started_at ?? job.ended_at), "number extra"),
    cell(duration(job.started_at, job.ended_at), "number"),
  );
}

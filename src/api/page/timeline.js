// The timeline's spans, arranged in a lane for each container, and the choice of one by pointer or keys.

import { get, now } from "./api.js";
import { draw, markAt, reveal } from "./chart.js";
import { find, part, say } from "./dom.js";
import { linkToJob, place } from "./place.js";
import { duration, percent, several, time } from "./words.js";

const MAX_SPANS = 20_000;
/** Each update asks for what has changed since this long before the last one, as our clock may be off. */
const OVERLAP = 4000;
const HINT =
  "Point at a span, tap it or use the arrow keys to see its job. A click, a second tap or Enter opens it. A red bar marks a cold start.";
const range = find("window", HTMLSelectElement);

export class Timeline {
  /** @type {Map<string, Mark>} */ #marks = new Map();
  /** @type {Lane[]} */ #lanes = [];
  /** @type {Mark | undefined} */ #pointed;
  #read = { range: "", at: 0 };

  constructor() {
    const box = part("lanes");
    const open = () => this.#pointed && location.assign(linkToJob(this.#pointed.span.job));
    const hovers = (/** @type {PointerEvent} */ event) => event.pointerType !== "touch";
    box.addEventListener("scroll", () => this.#draw());
    box.addEventListener("pointermove", (event) => hovers(event) && this.#point(markAt(this.#lanes, event)));
    box.addEventListener("pointerleave", (event) => hovers(event) && this.#point(undefined));
    box.addEventListener("pointerup", (event) => {
      const mark = hovers(event) ? this.#pointed : markAt(this.#lanes, event);
      if (mark !== this.#pointed) this.#point(mark);
      else if (event.button === 0) open();
    });
    box.addEventListener("keydown", (event) => (event.key === "Enter" ? open() : this.#step(event)));
    addEventListener("resize", () => this.#draw());
    say("span", HINT);
  }

  /** @param {PoolWorker[]} workers */
  async update(workers) {
    const [read, earliest] = [{ range: range.value, at: now() }, now() - 1000 * Number(range.value)];
    const since = read.range === this.#read.range ? Math.max(earliest, this.#read.at - OVERLAP) : earliest;
    await this.#fetch(new Date(since).toISOString());
    this.#read = read;
    const inOrder = [...this.#marks].sort(([, one], [, other]) => one.start - other.start);
    this.#marks = new Map(inOrder.filter(([, mark]) => mark.end >= earliest).slice(-MAX_SPANS));
    const marks = [...this.#marks.values()];
    this.#lanes = arrange(marks, workers);
    this.#draw();

    const jobs = [...new Map(marks.map(({ span }) => [span.job, span.started_warm])).values()];
    const share = percent(jobs.filter(Boolean).length / jobs.length);
    const cut = marks.length === MAX_SPANS ? ` (the last ${several(MAX_SPANS, "span")})` : "";
    const summary = `${share} of ${several(jobs.length, "job")} started warm, in ${several(this.#lanes.length, "container")}${cut}`;
    say("warmth", jobs.length ? summary : "No job has run in this time.");
  }

  /** @param {string} since */
  async #fetch(since) {
    for (let cursor, count = 0; cursor !== null && count < MAX_SPANS; ) {
      /** @type {{spans: Span[], next: string | null}} */
      const { spans, next } = await get("timeline", { since, cursor, limit: "2000" });
      for (const span of spans) {
        const key = `${span.worker} ${span.job} ${span.started_at}`;
        const mark = {
          span,
          start: Date.parse(span.started_at),
          end: span.ended_at ? Date.parse(span.ended_at) : Infinity,
          row: 0,
        };
        // A mark is updated in place, since the one that is pointed at must stay the same object.
        this.#marks.set(key, Object.assign(this.#marks.get(key) ?? mark, mark));
      }
      [cursor, count] = [next, count + spans.length];
    }
  }

  #draw() {
    const first = this.#marks.values().next().value?.start ?? 0;
    const start = Math.max(first, now() - 1000 * Number(range.value));
    // A short period is filled up at its end, so that spans do not slide away between two taps.
    const end = Math.max(now(), start + 5000);
    const { job } = place();
    draw(this.#lanes, [start, end], (mark) => mark === this.#pointed || mark.span.job === job);
  }

  /** @param {Mark | undefined} mark */
  #point(mark) {
    if (mark === this.#pointed) return;
    this.#pointed = mark;
    say("span", mark ? describe(mark.span) : HINT);
    this.#draw();
  }

  /** @param {KeyboardEvent} event */
  #step(event) {
    const [lanes, from] = [this.#lanes.filter((lane) => lane.marks.length), this.#pointed];
    const move = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] }[event.key];
    if (!move || !lanes.length) return;
    event.preventDefault();
    const index = lanes.findIndex((lane) => lane.worker === from?.span.worker);
    const lane = lanes[index < 0 ? 0 : index + move[0]];
    if (!lane) return;
    const beside = from && lane.marks[lane.marks.indexOf(from) + move[1]];
    const level = lane.marks.findLast((mark) => mark.start <= (from?.start ?? Infinity)) ?? lane.marks[0];
    this.#point(move[1] && index >= 0 ? (beside ?? from) : level);
    reveal(this.#lanes.indexOf(lane));
  }
}

/** Spans that overlap get rows of their own. @param {Mark[]} marks @param {PoolWorker[]} workers @returns {Lane[]} */
function arrange(marks, workers) {
  const used = Map.groupBy(marks, (mark) => mark.span.worker);
  const hosts = new Map(workers.map(({ id, host }) => [id, host]));
  for (const [worker, own] of used) hosts.set(worker, own[0].span.host);
  return [...hosts].sort().map(([worker, host]) => {
    const own = used.get(worker) ?? [];
    /** @type {number[]} */ const ends = [];
    for (const mark of own) {
      const free = ends.findIndex((end) => end <= mark.start);
      mark.row = free < 0 ? ends.length : free;
      ends[mark.row] = mark.end;
    }
    return { worker, host, marks: own, rows: Math.max(ends.length, 1) };
  });
}

/** @param {Span} span */
function describe(span) {
  const when = `${time(span.started_at)}, ${duration(span.started_at, span.ended_at)}${span.ended_at ? "" : " so far"}`;
  const how = `${several(span.attempts, "attempt")}, started ${span.started_warm ? "warm" : "cold"}`;
  return [span.job, span.name, `${span.worker} on ${span.host}`, when, how].filter(Boolean).join(" · ");
}

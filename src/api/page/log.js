// One attempt's log, from its end backwards. It is polled, since a browser has only six connections for all its tabs.

import { Refusal, send } from "./api.js";
import { part, say } from "./dom.js";

/** The least that is fetched at once, and the most that is held while the log is followed. */
const [ENOUGH_BYTES, MAX_BYTES] = [64 << 10, 2 << 20];
const [box, earlier] = [part("log"), part("log-earlier")];
const sizeOf = (/** @type {Piece[]} */ pieces) => pieces.reduce((sum, { bytes }) => sum + bytes.byteLength, 0);
const isAtEnd = () => box.scrollTop + box.clientHeight >= box.scrollHeight - 4;

/** The log that was made last is the one on the page. */
export class Log {
  /** @type {Log | undefined} */ static #shown;
  /** @type {Piece[]} */ #pieces = [];
  #decoder = new TextDecoder();
  #isRefused = false;

  static {
    earlier.addEventListener("click", () => Log.#shown?.showEarlier().catch(complain));
    part("log-save").addEventListener("click", () => Log.#shown?.save().catch(complain));
  }

  static clear() {
    Log.#shown = undefined;
    say("log-title", "Log");
    for (const name of ["log", "log-advice", "log-trouble"]) say(name, "");
    earlier.hidden = part("log-save").hidden = true;
  }

  /** @param {string} job @param {LogName} name */
  constructor(job, name) {
    this.job = job;
    this.name = { ...name };
    Log.clear();
    Log.#shown = this;
    this.#introduce();
  }

  async update() {
    const last = this.#pieces.at(-1);
    if (last?.is_complete || this.#isRefused) return;
    try {
      const pieces = await this.#fetch({ after: last?.end });
      if (Log.#shown === this) this.#append(pieces);
    } catch (error) {
      if (!(error instanceof Refusal && [400, 403, 404].includes(error.status))) throw error;
      // An attempt that is not found may yet start.
      this.#isRefused = error.status !== 404;
      if (Log.#shown === this) complain(error);
    }
  }

  /**
   * Fetches the end of the output that lies between two positions.
   * @param {{after?: number, before?: number}} between
   */
  async #fetch({ after, before }) {
    /** @type {Piece[]} */ const pieces = [];
    while (!pieces[0]?.follows_on && sizeOf(pieces) < ENOUGH_BYTES) {
      const places = { after: after?.toString(), before: (pieces[0]?.start ?? before)?.toString() };
      const { headers, body } = await send(`internal/jobs/${this.job}/log-page`, { ...this.name, ...places });
      pieces.unshift({ ...JSON.parse(headers.get("mitten-internal-piece") ?? ""), bytes: body });
      this.name.attempt ??= pieces[0].attempt?.toString();
    }
    return pieces;
  }

  /** @param {Piece[]} pieces */
  #append(pieces) {
    const [last, follows] = [this.#pieces.at(-1), isAtEnd()];
    if (last && pieces[0].follows_on && sizeOf(this.#pieces) < MAX_BYTES) {
      for (const piece of pieces) {
        if (piece.bytes.byteLength) this.#pieces.push(piece);
        else Object.assign(this.#pieces[this.#pieces.length - 1], { end: piece.end, is_complete: piece.is_complete });
      }
      box.append(...this.#decode(pieces));
    } else if (follows) {
      // Old text is dropped only while the reader is at the end of the log.
      const kept = pieces[0].follows_on ? this.#pieces.slice(Math.ceil(this.#pieces.length / 2)) : [];
      this.#redraw([...kept, ...pieces]);
    }
    this.#introduce();
    if (follows) box.scrollTop = box.scrollHeight;
  }

  async showEarlier() {
    const [first] = this.#pieces;
    const pieces = await this.#fetch({ before: first.start });
    if (Log.#shown !== this || this.#pieces[0] !== first) return;
    const height = box.scrollHeight;
    this.#redraw([...pieces, ...this.#pieces]);
    this.#introduce();
    box.scrollTop = Math.max(box.scrollHeight - height - box.clientHeight / 2, 0);
  }

  async save() {
    const { body } = await send(`v1/jobs/${this.job}/logs`, { ...this.name }, { signal: null });
    const { stage, task, attempt, stream } = this.name;
    const download = `${[this.job, stage, task, attempt, stream].filter(Boolean).join("-")}.log`;
    const link = Object.assign(document.createElement("a"), { href: URL.createObjectURL(new Blob([body])), download });
    link.click();
    URL.revokeObjectURL(link.href);
  }

  /** @param {Piece[]} pieces */
  #redraw(pieces) {
    [this.#pieces, this.#decoder] = [pieces, new TextDecoder()];
    box.replaceChildren(...this.#decode(pieces));
  }

  /** Decodes pieces in order, since a character may begin in one piece and end in the next. @param {Piece[]} pieces */
  #decode(pieces) {
    return pieces.map(({ bytes }) => this.#decoder.decode(bytes, { stream: true })).filter(Boolean);
  }

  #introduce() {
    const { stage, task, attempt } = this.name;
    const names = [stage && `stage ${stage}`, `task ${task}`, attempt && `attempt ${attempt}`];
    say("log-title", `Log of ${names.filter(Boolean).join(", ")}`);
    earlier.hidden = !this.#pieces[0]?.has_earlier;
    part("log-save").hidden = !this.#pieces.length;
    const flags = Object.entries(this.name).flatMap(([name, value]) => (value ? [`--${name}=${value}`] : []));
    const command = `mitten logs ${this.job} ${flags.join(" ")}`;
    say("log-advice", earlier.hidden ? "" : `This is its end. All of it is printed by: ${command}`);
    say("log-trouble", "");
  }
}

/** @param {Error} error */
const complain = (error) => say("log-trouble", error.message);

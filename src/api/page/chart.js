// Drawing the timeline. The canvas is only as tall as its box, and has the lanes that are scrolled into view.

import { now } from "./api.js";
import { find, part } from "./dom.js";
import { time } from "./words.js";

const [AXIS, LANE, LABELS, MARGIN, MAX_HEIGHT] = [22, 28, 190, 8, 330];
/** The possible distances between two ticks, in seconds. */
const TICKS = [1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 10_800, 43_200, 86_400, 604_800];
const [box, canvas] = [part("lanes"), find("canvas", HTMLCanvasElement)];
/** Converts a time to its horizontal position in the last drawing. */
let place = (/** @type {number} */ _moment) => 0;

/** @param {Lane[]} lanes @param {[number, number]} period @param {(mark: Mark) => boolean} standsOut */
export function draw(lanes, [start, end], standsOut) {
  const [width, whole] = [box.clientWidth, AXIS + LANE * lanes.length];
  const height = Math.min(whole, MAX_HEIGHT);
  part("all-lanes").style.height = `${whole}px`;
  canvas.style.height = `${height}px`;
  [canvas.width, canvas.height] = [width * devicePixelRatio, height * devicePixelRatio];
  const [pen, style] = [canvas.getContext("2d"), getComputedStyle(canvas)];
  if (!pen) return;
  pen.scale(devicePixelRatio, devicePixelRatio);
  [pen.font, pen.textBaseline] = ["12px system-ui, sans-serif", "middle"];
  place = (moment) =>
    LABELS + ((width - LABELS - MARGIN) * (Math.max(start, Math.min(moment, end)) - start)) / (end - start);

  const first = Math.floor(box.scrollTop / LANE);
  for (const [index, lane] of lanes.slice(first, first + Math.ceil(height / LANE) + 1).entries()) {
    drawLane(pen, style, lane, AXIS + LANE * (first + index) - box.scrollTop, standsOut);
  }
  pen.clearRect(0, 0, width, AXIS);
  const step = 1000 * (TICKS.find((seconds) => place(start + 1000 * seconds) - LABELS > 130) ?? 604_800);
  for (let moment = Math.ceil(start / step) * step; moment < end; moment += step) {
    pen.fillStyle = style.color;
    pen.fillRect(place(moment), 4, 1, AXIS - 4);
    if (place(moment) < width - 70) pen.fillText(time(moment), place(moment) + 4, AXIS / 2);
  }
}

/** @param {CanvasRenderingContext2D} pen @param {CSSStyleDeclaration} style @param {Lane} lane @param {number} top @param {(mark: Mark) => boolean} standsOut */
function drawLane(pen, style, lane, top, standsOut) {
  pen.fillStyle = style.borderColor;
  pen.fillRect(0, top, box.clientWidth, 1);
  pen.fillStyle = style.color;
  pen.fillText(`${lane.worker.split("_").at(-1)}  ${lane.host}`, 2, top + LANE / 2, LABELS - 10);
  [pen.strokeStyle, pen.lineWidth] = [style.caretColor, 2];
  for (const mark of lane.marks) {
    const [left, y, width, height] = outline(lane, mark);
    pen.fillStyle = colourOf(mark.span.job);
    pen.fillRect(left, top + y, width, height);
    if (standsOut(mark)) pen.strokeRect(left, top + y, width, height);
    pen.fillStyle = "#10151c";
    if (mark.span.name && height >= 10 && width > 30 && pen.measureText(mark.span.name).width < width - 10) {
      pen.fillText(mark.span.name, left + 5, top + y + height / 2 + 0.5);
    }
  }
  // The bar of a cold start is drawn last, and as tall as the lane, so that no crowd of warm spans hides it.
  pen.fillStyle = style.outlineColor;
  for (const { span, start } of lane.marks)
    if (!span.started_warm) pen.fillRect(place(start) - 2, top + 1, 4, LANE - 1);
}

/**
 * Returns a mark's box within its lane. Even a span of a millisecond is wide enough to see.
 * @param {Lane} lane @param {Mark} mark
 */
function outline(lane, mark) {
  const [left, row] = [place(mark.start), (LANE - 3) / lane.rows];
  return [left, 2.5 + row * mark.row, Math.max(place(Math.min(mark.end, now())) - left, 2), Math.max(row - 1, 1)];
}

/**
 * Returns a job's colour. The golden angle gives very different ones to jobs that follow each other.
 * @param {string} job
 */
function colourOf(job) {
  const number = [...job].reduce((sum, letter) => (sum * 16 + Number.parseInt(letter, 36)) % 1_000_003, 0);
  return `oklch(0.76 0.13 ${(number * 137.508) % 360})`;
}

/**
 * Returns the mark nearest to the pointer, if it is near enough. On the bar of a cold start, it returns that mark.
 * @param {Lane[]} lanes @param {PointerEvent} event
 */
export function markAt(lanes, event) {
  const corner = canvas.getBoundingClientRect();
  const [x, y] = [event.clientX - corner.left, event.clientY - corner.top - AXIS + box.scrollTop];
  const lane = lanes[Math.floor(y / LANE)];
  const distance = (/** @type {Mark} */ mark) => {
    const [left, top, width, height] = outline(lane, mark);
    return Math.max(left - x, x - left - width, top - (y % LANE), (y % LANE) - top - height, 0);
  };
  const reach = event.pointerType === "touch" ? 12 : 4;
  const cold = lane?.marks.find(({ span, start }) => !span.started_warm && Math.abs(place(start) - x) <= reach / 2);
  const near = lane?.marks.filter((mark) => distance(mark) < reach);
  return cold ?? near?.sort((one, other) => distance(one) - distance(other))[0];
}

/** Scrolls a lane into view. @param {number} index */
export function reveal(index) {
  box.scrollTop = Math.min(LANE * index, Math.max(box.scrollTop, AXIS + LANE * (index + 1) - box.clientHeight));
}

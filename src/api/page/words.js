// Figures and times, for people.

import { now } from "./api.js";

const CLOCK = new Intl.DateTimeFormat(undefined, { timeStyle: "medium", hourCycle: "h23" });
const CALENDAR = new Intl.DateTimeFormat(undefined, { dateStyle: "short", timeStyle: "short", hourCycle: "h23" });

/** @param {string | number} moment */
export function time(moment) {
  const date = new Date(moment);
  return (now() - date.getTime() < 12 * 3600_000 ? CLOCK : CALENDAR).format(date);
}

/**
 * Returns the time from `start` to `end`, or until now if there is no end.
 * @param {string | null} start @param {string | null} end
 */
export function duration(start, end) {
  return start ? length((end ? Date.parse(end) : now()) - Date.parse(start)) : "";
}

/** @param {number} millis */
export function length(millis) {
  if (millis < 1000) return millis < 1 ? "<1 ms" : `${Math.round(millis)} ms`;
  if (millis < 120_000) return `${(millis / 1000).toFixed(millis < 10_000 ? 1 : 0)} s`;
  return millis < 7200_000 ? `${Math.round(millis / 60_000)} min` : `${(millis / 3600_000).toFixed(1)} h`;
}

/** Rounds down, so that 100% means all. @param {number} share */
export const percent = (share) => `${Math.floor(1000 * share) / 10}%`;

/** @param {number} count @param {string} noun */
export const several = (count, noun) => `${count.toLocaleString()} ${noun}${count === 1 ? "" : "s"}`;

/** @param {Job} job */
export function commandOf({ command, stages = [] }) {
  return (typeof command === "string" ? command : command.join(" ")) || stages.map((stage) => stage.name).join(", ");
}

/** Sums what is booked beside memory and vcores, and lists each resource after a comma. @param {Amounts[]} amounts */
export function further(...amounts) {
  const kinds = Map.groupBy(
    amounts.flatMap(({ resources = {} }) => Object.entries(resources)),
    ([name]) => name,
  );
  return [...kinds].map(([name, all]) => `, ${all.reduce((sum, [, count]) => sum + count, 0)} ${name}`).join("");
}

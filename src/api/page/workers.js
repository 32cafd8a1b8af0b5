// Workers, by rack and host.

import { cell, fill, h, say } from "./dom.js";
import { further } from "./words.js";

const ORDER = new Intl.Collator(undefined, { numeric: true });

/** @param {PoolWorker[]} workers @param {Pool} pool */
export function showWorkers(workers, pool) {
  const hosts = [...Map.groupBy(workers, ({ rack, host }) => `${rack} ${host}`)].sort(([one], [other]) =>
    ORDER.compare(one, other),
  );
  const rows = hosts.map(([key, own]) => {
    const chips = own.map(({ id, state, profile, used }) =>
      h("i", { key: id, class: state, title: `${id}: ${state}, ${profile}${further(used)}` }),
    );
    return h(
      "tr",
      { key },
      cell(own[0].rack),
      cell(own[0].host + (pool.drained_hosts.includes(own[0].host) ? " (drained)" : "")),
      h("td", { class: "chips" }, ...chips),
      cell(counts(own) + further(...own.map(({ used }) => used))),
    );
  });
  fill("workers", rows, "None. They are started when there are jobs.");
  const sum = (/** @type {"max_workers" | "coming_workers"} */ field) =>
    pool.profiles.reduce((all, it) => all + it[field], 0);
  const coming = sum("coming_workers") ? `, ${sum("coming_workers")} on the way` : "";
  const drained = pool.drained_hosts.length ? `; drained: ${pool.drained_hosts.join(", ")}` : "";
  say("worker-counts", `${workers.length} of at most ${sum("max_workers")}${coming}${drained}`);
}

/** @param {PoolWorker[]} workers */
function counts(workers) {
  return [...Map.groupBy(workers, ({ state }) => state)]
    .map(([state, all]) => `${all.length} ${state}`)
    .sort()
    .join(", ");
}

// Calls to the master, with the token that this tab was given.

import { parameters } from "./place.js";

const KEY = "mitten-token";
/** The master's clock less ours. */
let skew = 0;
let isRelayed = false;

export class Refusal extends Error {
  /** @param {number} status @param {string} detail */
  constructor(status, detail) {
    super(detail);
    this.status = status;
  }
}

export class Silence extends Error {}

export const hasToken = () => sessionStorage.getItem(KEY) !== null;
/** @param {string} token */
export const keepToken = (token) => sessionStorage.setItem(KEY, token);
export const dropToken = () => sessionStorage.removeItem(KEY);

/** The time on the master, in milliseconds. */
export const now = () => Date.now() + skew;
export const isBehindGateway = () => isRelayed;

/** @param {string} path @param {import("./place.js").Place} query @param {RequestInit} [options] */
export async function send(path, query, options) {
  const silent = (/** @type {unknown} */ cause) => Promise.reject(new Silence("There was no answer.", { cause }));
  const response = await fetch(`${path}?${parameters(query)}`, {
    signal: AbortSignal.timeout(10_000),
    cache: "no-store",
    ...options,
    headers: { Authorization: `Bearer ${encodeURI(sessionStorage.getItem(KEY) ?? "")}` },
  }).catch(silent);
  const [{ headers }, body] = [response, await response.arrayBuffer().catch(silent)];
  // The header has whole seconds, so a small difference means nothing.
  const difference = Date.parse(headers.get("Date") ?? "") - Date.now();
  skew = Math.abs(difference) > 3000 ? difference : 0;
  isRelayed = headers.has("mitten-internal-gateway");
  const json = () => new Response(body).json();
  if (!response.ok) throw new Refusal(response.status, (await json().catch(silent)).detail);
  return { headers, body, json };
}

/** @param {string} path @param {import("./place.js").Place} [query] */
export const get = async (path, query = {}) => (await send(`v1/${path}`, query)).json();

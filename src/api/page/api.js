// Calls to the master, with the token that this tab was given.

const KEY = "mitten-token";
/** The master's clock less ours. */
let skew = 0;

export class Refusal extends Error {
  /** @param {number} status @param {string} detail */
  constructor(status, detail) {
    super(detail);
    this.status = status;
  }
}

export const hasToken = () => sessionStorage.getItem(KEY) !== null;
/** @param {string} token */
export const keepToken = (token) => sessionStorage.setItem(KEY, token);
export const dropToken = () => sessionStorage.removeItem(KEY);

/** The time on the master, in milliseconds. */
export const now = () => Date.now() + skew;

/** @param {string} path @param {RequestInit} [options] */
export async function send(path, options) {
  const headers = { Authorization: `Bearer ${encodeURI(sessionStorage.getItem(KEY) ?? "")}` };
  const response = await fetch(`v1/${path}`, {
    signal: AbortSignal.timeout(10_000),
    cache: "no-store",
    ...options,
    headers,
  });
  // The header has whole seconds, so a small difference means nothing.
  const difference = Date.parse(response.headers.get("Date") ?? "") - Date.now();
  skew = Math.abs(difference) > 3000 ? difference : 0;
  if (!response.ok) throw new Refusal(response.status, (await response.json()).detail);
  return response;
}

/** Leaves out parameters that are empty. @param {string} path @param {Record<string, string | undefined>} query */
export function withQuery(path, query) {
  return `${path}?${new URLSearchParams(Object.entries(query).flatMap(([name, value]) => (value ? [[name, value]] : [])))}`;
}

/** @param {string} path @param {Record<string, string | undefined>} [query] */
export const get = async (path, query = {}) => (await send(withQuery(path, query))).json();

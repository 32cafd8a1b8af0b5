// Making and updating elements. Text only ever becomes a text node or an attribute's value, never markup.

import { linkToJob } from "./place.js";

/** @typedef {Node | string | number | null | undefined | false} Child */

/**
 * `key` says which element of an earlier rendering this one stands for.
 * @param {string} tag @param {Record<string, string | undefined>} attributes @param {Child[]} children
 */
export function h(tag, attributes, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) if (value !== undefined) set(element, name, value);
  element.append(...children.flatMap((it) => (it instanceof Node ? it : it || it === 0 ? String(it) : [])));
  return element;
}

/**
 * Sets an attribute. The page's security policy forbids the style attribute, but not its property.
 * @param {HTMLElement} element @param {string} name @param {string} value
 */
function set(element, name, value) {
  if (name === "style") element.style.cssText = value;
  else element.setAttribute(name, value);
}

/** @template {Element} T @param {string} id @param {new () => T} type */
export function find(id, type) {
  const element = document.getElementById(id);
  if (element instanceof type) return element;
  throw new Error(`the page has no ${id}`);
}

/** @param {string} id */
export const part = (id) => find(id, HTMLElement);

/** @param {Node} node @param {number} index */
const keyOf = (node, index) => `${node.nodeName} ${(node instanceof Element && node.getAttribute("key")) || index}`;

/**
 * Makes the parent's children like these. Those that it has stay, and with them focus and selection.
 * @param {Node} parent @param {Node[]} wanted
 */
export function patch(parent, wanted) {
  const present = new Map([...parent.childNodes].map((node, index) => [keyOf(node, index), node]));
  const keys = new Set(wanted.map(keyOf));
  for (const [key, node] of present) if (!keys.has(key)) node.remove();
  let next = parent.firstChild;
  for (const [index, fresh] of wanted.entries()) {
    const node = present.get(keyOf(fresh, index));
    if (node && !node.isEqualNode(fresh)) update(node, fresh);
    if (node && node === next) next = node.nextSibling;
    else parent.insertBefore(node ?? fresh, next);
  }
}

/** @param {Node} node @param {Node} fresh */
function update(node, fresh) {
  if (node instanceof HTMLElement && fresh instanceof HTMLElement) {
    for (const name of node.getAttributeNames()) if (!fresh.hasAttribute(name)) node.removeAttribute(name);
    for (const { name, value } of fresh.attributes) if (node.getAttribute(name) !== value) set(node, name, value);
    patch(node, [...fresh.childNodes]);
  } else node.nodeValue = fresh.nodeValue;
}

/** @param {string} id @param {string} text */
export const say = (id, text) => patch(part(id), text ? [new Text(text)] : []);

/** @param {string} id @param {Node[]} rows @param {string} otherwise */
export function fill(id, rows, otherwise) {
  patch(part(id), rows.length ? rows : [h("tr", {}, h("td", { class: "quiet", colspan: "11" }, otherwise))]);
}

/** @param {Child} value @param {string} [kind] */
export const cell = (value, kind) =>
  h("td", { class: kind, title: typeof value === "string" ? value : undefined }, value);

/** @param {string} id */
export const jobLink = (id) => h("a", { key: id, class: "id", href: linkToJob(id) }, id);

/** The cursors that lead to the page of a list that is shown, and the two buttons that turn it. */
export class Pages {
  /** @type {string[]} */ #trail = [];
  /** @type {string | null} */ #next = null;
  #list = "";

  /** @param {string} name @param {() => void} turned */
  constructor(name, turned) {
    this.back = find(`${name}-back`, HTMLButtonElement);
    this.on = find(`${name}-on`, HTMLButtonElement);
    this.back.addEventListener("click", () => this.#trail.pop() && turned());
    this.on.addEventListener(
      "click",
      () => this.#next && this.#next !== this.cursor && this.#trail.push(this.#next) && turned(),
    );
  }

  get cursor() {
    return this.#trail.at(-1);
  }

  /** Returns the cursor for a list. A list other than the last one begins at its first page. @param {string} list */
  cursorOf(list) {
    if (list !== this.#list) [this.#list, this.#trail] = [list, []];
    return this.cursor;
  }

  /** Returns whether there is any other page. @param {string | null} next */
  show(next) {
    this.#next = next;
    // A button that is disabled outright would lose the focus.
    this.back.ariaDisabled = String(!this.cursor);
    this.on.ariaDisabled = String(!next);
    return Boolean(this.cursor || next);
  }
}

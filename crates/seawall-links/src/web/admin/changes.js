// Every change to a link passes through here, so that each part of the page hears of it.

import { ApiError, call, remove } from "./api.js";
import { toast } from "./notices.js";

/** @typedef {import("./api.js").Link} Link */

/**
 * Called with the link as it is now, or with `null` once it is deleted. After a call whose outcome
 * is unknown it is called with nothing.
 * @typedef {(id?: number, link?: Link | null) => void} Listener
 */

/** @type {Listener[]} */
const listeners = [];

/** @param {Listener} listener */
export function onLinkChange(listener) {
  listeners.push(listener);
}

/**
 * @param {object} fields
 * @param {string} idempotencyKey
 * @returns {Promise<Link>}
 */
export function createLink(fields, idempotencyKey) {
  return announce(call("POST", "/links", fields, { "Idempotency-Key": idempotencyKey }));
}

/**
 * @param {number} id
 * @param {object} fields
 * @returns {Promise<Link>}
 */
export function updateLink(id, fields) {
  return announce(call("PATCH", `/links/${id}`, fields));
}

/** @param {number} id */
export function deleteLink(id) {
  return announce(remove(`/links/${id}`), id);
}

/**
 * @param {Promise<any>} change
 * @param {number} [deletedId]
 */
async function announce(change, deletedId) {
  try {
    const { pending, ...link } = await change;
    if (pending) toast("Saved. Redis is away, so other servers will follow shortly.");
    listeners.forEach((listener) =>
      deletedId ? listener(deletedId, null) : listener(link.id, link),
    );
    return link;
  } catch (error) {
    // A 404 means that somebody else has deleted the link.
    if (error instanceof ApiError && (error.isUncertain || error.status === 404)) {
      listeners.forEach((listener) => listener());
    }
    throw error;
  }
}

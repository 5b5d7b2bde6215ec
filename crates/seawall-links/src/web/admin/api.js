// Calls to the API. The key is kept until the tab is closed.

/**
 * @typedef {object} Link
 * @property {number} id
 * @property {string | null} domain
 * @property {string} slug
 * @property {string} short_url
 * @property {string} target
 * @property {string | null} title
 * @property {string | null} group
 * @property {boolean} enabled
 * @property {string | null} expires_at
 * @property {number} visits
 * @property {boolean} [pending] Whether other servers have yet to hear of the change.
 */

/** @typedef {{ id: number, name: string, links: number, visits: number }} Group */

const KEY_ITEM = "seawall-links-key";
const TIMEOUT_MS = 10_000;
const SLOW_MS = 1_000;

export const hasKey = () => KEY_ITEM in sessionStorage;
export const forgetKey = () => sessionStorage.removeItem(KEY_ITEM);

/** @param {string} key */
export function setKey(key) {
  sessionStorage.setItem(KEY_ITEM, key);
}

/** Sends "unauthorized" when the key is refused, and "waiting" when `isWaiting()` may have changed. */
export const apiEvents = new EventTarget();

/** @type {Set<object>} */
const slowCalls = new Set();
export const isWaiting = () => slowCalls.size > 0;

let clockOffset = 0;
/** The time on the service's clock, since the browser's may be wrong. */
export const serverTime = () => Date.now() + clockOffset;

export class ApiError extends Error {
  /**
   * @param {string} message
   * @param {number} status 0 if no whole answer came.
   */
  constructor(message, status) {
    super(message);
    this.status = status;
  }

  /** Whether a change may have been made in spite of the error. */
  get isUncertain() {
    return this.status === 0 || this.status >= 500;
  }
}

/**
 * Resolves to the answer's JSON, or rejects with an `ApiError`.
 * @param {string} method
 * @param {string} path
 * @param {object} [body]
 * @param {Record<string, string>} [headers]
 * @returns {Promise<any>}
 */
export async function call(method, path, body, headers) {
  const token = {};
  const slowTimer = setTimeout(() => {
    slowCalls.add(token);
    apiEvents.dispatchEvent(new Event("waiting"));
  }, SLOW_MS);
  try {
    return await send(method, path, body, headers);
  } catch (error) {
    if (error instanceof ApiError && error.isUncertain && method !== "GET") {
      error.message += " The change may have been made. It is safe to try again.";
    }
    throw error;
  } finally {
    clearTimeout(slowTimer);
    slowCalls.delete(token);
    apiEvents.dispatchEvent(new Event("waiting"));
  }
}

/**
 * Deletes a link or a group. One that has gone already counts as deleted.
 * @param {string} path
 * @returns {Promise<{ pending?: boolean }>}
 */
export function remove(path) {
  return call("DELETE", path).catch((error) => (error.status === 404 ? {} : Promise.reject(error)));
}

/** @type {typeof call} */
async function send(method, path, body, headers) {
  const key = sessionStorage.getItem(KEY_ITEM) ?? "";
  // The URL is relative, so that the page also works under the public URL's path.
  const response = await fetch(`api/v1${path}`, {
    method,
    headers: {
      ...headers,
      Authorization: `Bearer ${encodeURIComponent(key)}`,
      "Content-Type": "application/json",
    },
    body: body && JSON.stringify(body),
    signal: AbortSignal.timeout(TIMEOUT_MS),
  }).catch(() => {
    throw new ApiError("The service doesn't answer.", 0);
  });
  clockOffset = Date.parse(response.headers.get("Date") ?? "") - Date.now() || 0;

  if (response.status === 401) {
    // A late answer to an earlier key says nothing about the one that is in use now.
    if (key === sessionStorage.getItem(KEY_ITEM))
      apiEvents.dispatchEvent(new Event("unauthorized"));
    throw new ApiError("That key is not valid.", 401);
  }
  const answer = response.status === 204 ? {} : await response.json().catch(() => null);
  if (!response.ok) {
    const cause = answer?.error ?? `the service answered with status ${response.status}`;
    throw new ApiError(`${cause[0].toUpperCase()}${cause.slice(1)}.`, response.status);
  }
  if (answer === null) throw new ApiError("The service's answer was cut off.", 0);
  return answer;
}

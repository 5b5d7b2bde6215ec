// What the page shows is kept in its address, and the place on it in the browser's history. So
// Back, a reload and a copied address all lead to the same view. Addresses look like
// #links?q=sale&group=Shop, #links/7?days=90, #groups and #groups/2.

const SAVE_DELAY_MS = 150;

/**
 * @typedef {object} Place
 * @property {number} [scrollY]
 * @property {number} [rows] How many rows the list had.
 * @property {string} [followed] The address of the last link that was followed from here.
 */

export function currentAddress() {
  const match = location.hash.match(/^#(links|groups)(?:\/(\d+))?(?:\?(.*))?$/) ?? [];
  const [, tab = "links", id, query] = match;
  return { tab, id, parameters: new URLSearchParams(query) };
}

/**
 * @param {string} path Such as "links" or "groups/2".
 * @param {Record<string, string>} parameters Empty ones are left out.
 */
export function addressOf(path, parameters) {
  const query = new URLSearchParams(Object.entries(parameters).filter(([, value]) => value));
  return query.size > 0 ? `#${path}?${query}` : `#${path}`;
}

/**
 * Changes the address without adding a step to the history, and forgets the place.
 * @param {string} address
 */
export function replaceAddress(address) {
  history.replaceState(null, "", address);
}

/** @returns {Place} */
export function savedPlace() {
  return history.state ?? {};
}

/** @param {Place} change */
export function savePlace(change) {
  history.replaceState({ ...savedPlace(), ...change }, "");
}

let isRestoring = true;
let restores = 0;
let saveTimer = 0;

/**
 * Shows a view, and then returns to the place that was saved for it. Until then the page is too
 * short, and its scroll position must not be saved.
 * @param {() => Promise<unknown>} showView
 */
export async function withPlaceRestored(showView) {
  const restore = ++restores;
  const { scrollY = 0, followed } = savedPlace();
  clearTimeout(saveTimer);
  isRestoring = true;
  await showView();
  if (restore !== restores) return;
  isRestoring = false;
  const links = /** @type {HTMLAnchorElement[]} */ ([...document.querySelectorAll("main a")]);
  const link = links.find((link) => link.hash === followed && link.checkVisibility());
  link?.focus({ preventScroll: true });
  scrollTo(0, scrollY);
}

history.scrollRestoration = "manual";
addEventListener("scroll", () => {
  clearTimeout(saveTimer);
  // Browsers limit how often the history may be changed.
  if (!isRestoring) saveTimer = setTimeout(() => savePlace({ scrollY }), SAVE_DELAY_MS);
});
addEventListener("click", ({ target }) => {
  const link = target instanceof Element && target.closest("a");
  if (link && !isRestoring) savePlace({ scrollY, followed: link.hash });
});

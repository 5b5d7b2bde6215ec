// The form that shortens a URL, and the links that it has just made.

import { copy, onSubmit, rowButton, sendAndClear } from "./actions.js";
import { ApiError } from "./api.js";
import { createLink, onLinkChange } from "./changes.js";
import { $, make, showRows } from "./dom.js";
import { ALL_FIELDS, readFields } from "./fields.js";
import { showFormError } from "./notices.js";

/** @typedef {import("./api.js").Link} Link */

const MOST_SHOWN = 3;

/** @type {HTMLFormElement} */
const form = $("#create");

/** @type {Link[]} The newest comes first. */
let created = [];

/**
 * The idempotency key of each call that may have made a link, by the call's body. Sending the same
 * body again with that key gives the same link, and not a second one.
 * @type {Map<string, string>}
 */
const unsettled = new Map();

onSubmit(form, async () => {
  let fields;
  try {
    fields = readFields(form, ALL_FIELDS);
  } catch (error) {
    return showFormError(form, /** @type {Error} */ (error));
  }
  if (!fields.target) return showFormError(form, new Error("Paste the URL to shorten."));
  fields.slug ||= null;

  const progress = make("li.quiet.clipped", {}, `Shortening ${fields.target}…`);
  $("#creating").append(progress);
  await sendAndClear(form, `Could not shorten ${fields.target}`, async () => {
    const link = await shorten(fields).finally(() => progress.remove());
    showCreated([link, ...created.filter(({ id }) => id !== link.id)].slice(0, MOST_SHOWN));
  });
});

/** @param {object} fields */
async function shorten(fields) {
  const body = JSON.stringify(fields);
  const wasUnsettled = unsettled.has(body);
  // `crypto.randomUUID` would be missing over plain HTTP.
  const key = unsettled.get(body) ?? crypto.getRandomValues(new Uint32Array(4)).join("-");
  unsettled.set(body, key);
  try {
    const link = await createLink(fields, key);
    unsettled.delete(body);
    return link;
  } catch (error) {
    if (!wasUnsettled && error instanceof ApiError && !error.isUncertain) unsettled.delete(body);
    throw error;
  }
}

/**
 * Brings the links that are shown here up to date with a list that has just been loaded.
 * @param {Link[]} links
 */
export function refreshCreated(links) {
  showCreated(created.map((old) => links.find(({ id }) => id === old.id) ?? old));
}

onLinkChange((id, link) => {
  showCreated(created.flatMap((old) => (old.id === id ? (link ?? []) : old)));
});

/** @param {Link[]} links */
function showCreated(links) {
  created = links;
  showRows($("#created"), created, (link) =>
    make(
      "li.line",
      {},
      make(
        "div",
        {},
        make("strong", {}, link.short_url),
        make("div.quiet.clipped", {}, link.target),
      ),
      rowButton("copy", "Copy", link.short_url, () => copy(link.short_url)),
    ),
  );
}

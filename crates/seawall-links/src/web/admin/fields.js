// The fields that the form for a new link and the edit dialog have in common.

import { serverTime } from "./api.js";
import { $ } from "./dom.js";

/** @typedef {import("./api.js").Link} Link */

const TEXT_FIELDS = /** @type {const} */ (["target", "slug", "title", "group", "domain"]);
export const ALL_FIELDS = [...TEXT_FIELDS, "expires_at"];

for (const place of document.querySelectorAll(".fields")) {
  place.append($("#link-fields").content.cloneNode(true));
}

/**
 * The name in the API of the field that an input belongs to.
 * @param {HTMLInputElement} input
 */
export function fieldOf(input) {
  return input.name.startsWith("expiry_") ? "expires_at" : input.name;
}

/**
 * @param {HTMLFormElement} form
 * @param {Link} link
 */
export function fillFields(form, link) {
  for (const name of TEXT_FIELDS) $(`[name=${name}]`, form).value = link[name] ?? "";
  const [date, time] = link.expires_at ? localDateAndTime(new Date(link.expires_at)) : ["", ""];
  form.expiry_date.value = date;
  form.expiry_time.value = time;
}

/**
 * The named fields as the API takes them. Throws if the expiry is among them and makes no sense.
 * @param {HTMLFormElement} form
 * @param {Iterable<string>} names
 * @returns {Record<string, string | null>}
 */
export function readFields(form, names) {
  /** @param {string} name */
  const read = (name) =>
    name === "expires_at" ? readExpiry(form) : $(`[name=${name}]`, form).value.trim();
  return Object.fromEntries([...names].map((name) => [name, read(name)]));
}

/**
 * Whether a date or time has been typed only in part. Such an input has no value, and sends no event.
 * @param {HTMLFormElement} form
 * @returns {boolean}
 */
export function hasPartialExpiry(form) {
  return form.expiry_date.validity.badInput || form.expiry_time.validity.badInput;
}

/** @param {HTMLFormElement} form */
function readExpiry(form) {
  const { expiry_date: date, expiry_time: time } = form;
  if (hasPartialExpiry(form)) throw new Error("The expiry's date or time is incomplete.");
  if (!date.value && !time.value) return null;
  if (!date.value) throw new Error("The expiry needs a date as well as a time.");

  const expiry = new Date(`${date.value}T${time.value || "23:59:59"}`);
  if (!/^[2-9]\d{3}-/.test(date.value))
    throw new Error("The expiry needs a year of four digits, such as 2030.");
  if (expiry.getTime() <= serverTime()) {
    throw new Error("That expiry has passed. To stop a link now, disable it.");
  }
  return expiry.toISOString();
}

/** @param {Date} moment */
function localDateAndTime(moment) {
  const shifted = new Date(moment.getTime() - moment.getTimezoneOffset() * 60_000);
  return shifted.toISOString().slice(0, 16).split("T");
}

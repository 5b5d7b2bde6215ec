// Messages that belong to no form or list. An error stays until it is dismissed.

import { ApiError, apiEvents, isWaiting } from "./api.js";
import { $, make } from "./dom.js";

const TOAST_MS = 5_000;
const MOST_ERRORS = 20;

let toastTimer = 0;

/**
 * Shows good news for a moment.
 * @param {string} message
 */
export function toast(message) {
  $("#toast").textContent = message;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => $("#toast").replaceChildren(), TOAST_MS);
}

/**
 * @param {string} action What failed, such as "Could not delete the group".
 * @param {Error} error
 */
export function showError(action, error) {
  if (isShownAtSignIn(error)) return;
  const dismiss = () => {
    notice.remove();
    ($("#errors button") ?? $("main")).focus({ preventScroll: true });
  };
  const notice = make(
    "li.line",
    {},
    make("span", {}, `${action}. ${error.message}`),
    make("button", { type: "button", onclick: dismiss }, "Dismiss"),
  );
  $("#errors").append(notice);
  if ($("#errors").children.length > MOST_ERRORS) $("#errors").firstElementChild.remove();
}

/**
 * Shows an error in the form that caused it, or with `null` clears that.
 * @param {HTMLFormElement} form
 * @param {Error | null} error
 */
export function showFormError(form, error) {
  $(".error", form).textContent = error && !isShownAtSignIn(error) ? error.message : "";
}

/**
 * The sign-in form reports a refused key. Anywhere else that error would outlast the next sign-in.
 * @param {Error} error
 */
function isShownAtSignIn(error) {
  return error instanceof ApiError && error.status === 401;
}

apiEvents.addEventListener("waiting", () => {
  $("#waiting").hidden = !isWaiting();
});

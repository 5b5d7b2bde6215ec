// The dialog that edits or deletes a link.

import { onSubmit } from "./actions.js";
import { call } from "./api.js";
import { deleteLink, updateLink } from "./changes.js";
import { $ } from "./dom.js";
import { fieldOf, fillFields, hasPartialExpiry, readFields } from "./fields.js";
import { Loader } from "./loader.js";
import { showError, showFormError } from "./notices.js";

/** @typedef {import("./api.js").Link} Link */

/**
 * One opening of the dialog. A call may be answered after the dialog has been closed, or opened for
 * another link, so each call remembers the opening that it came from.
 * @typedef {object} Opening
 * @property {Link} link
 * @property {Set<string>} touched Only these fields are sent, so that others' changes to the rest stay.
 * @property {boolean} isBusy
 */

/** @type {HTMLDialogElement} */
const dialog = $("#edit");
/** @type {HTMLFormElement} */
const form = $("form", dialog);
const loader = new Loader(form);
// Only a new link gets a random slug.
form.slug.placeholder = "";

/** @type {Opening} */
let opening;
let isSuspended = false;

/** @param {Link} link */
export function openEditor(link) {
  const own = (opening = { link, touched: new Set(), isBusy: false });
  setBusy(own, false);
  showFormError(form, null);
  loader.reset();
  dialog.showModal();
  // The list may be minutes old, so the link is read again.
  loader.load(
    "link",
    () => call("GET", `/links/${link.id}`),
    (current) => {
      own.link = current;
      fillFields(form, current);
      $("input", form).focus();
    },
  );
}

/** Makes way for the sign-in form, and keeps what has been typed. */
export function suspendEditor() {
  isSuspended ||= dialog.open;
  dialog.close();
}

/** @param {boolean} mayEdit */
export function resumeEditor(mayEdit) {
  if (isSuspended && mayEdit) {
    if (form.dataset.state === "ready") dialog.showModal();
    else openEditor(opening.link);
  }
  isSuspended = false;
}

form.oninput = ({ target }) =>
  opening.touched.add(fieldOf(/** @type {HTMLInputElement} */ (target)));
form.cancel.onclick = () => dialog.close();

onSubmit(form, () =>
  submit("save", ({ link, touched }) => {
    if (hasPartialExpiry(form)) touched.add("expires_at");
    return updateLink(link.id, readFields(form, touched));
  }),
);

form.delete.onclick = () => {
  if (!opening.isBusy && confirm(`Delete ${opening.link.short_url} and its statistics?`)) {
    submit("delete", ({ link }) => deleteLink(link.id));
  }
};

// The browser returns the focus to the button that opened the dialog, unless its row was replaced.
dialog.onclose = () => {
  const isLost =
    document.activeElement === document.body || dialog.contains(document.activeElement);
  if (dialog.open || !isLost) return;
  ($(`#link-list [data-id="${opening.link.id}"] .edit`) ?? $("#link-list")).focus({
    preventScroll: true,
  });
};

/**
 * @param {string} verb
 * @param {(opening: Opening) => Promise<unknown>} action
 */
async function submit(verb, action) {
  const own = opening;
  if (own.isBusy || form.dataset.state !== "ready") return;
  setBusy(own, true);
  showFormError(form, null);
  try {
    await action(own);
    if (own === opening) dialog.close();
  } catch (thrown) {
    const error = /** @type {Error} */ (thrown);
    if (own === opening && dialog.open) showFormError(form, error);
    else showError(`Could not ${verb} ${own.link.short_url}`, error);
  } finally {
    setBusy(own, false);
  }
}

/**
 * While a call is under way the fields are read-only, since whatever was typed would be lost.
 * @param {Opening} own
 * @param {boolean} isBusy
 */
function setBusy(own, isBusy) {
  own.isBusy = isBusy;
  if (own !== opening) return;
  for (const input of form.querySelectorAll("input")) input.readOnly = isBusy;
  for (const button of [form.delete, form.save]) button.ariaDisabled = isBusy ? "true" : null;
  form.cancel.textContent = isBusy ? "Close" : "Cancel";
}

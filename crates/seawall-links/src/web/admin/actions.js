// Buttons and forms that start a call.

import { make } from "./dom.js";
import { showError, showFormError, toast } from "./notices.js";

// The first click of a double click may turn "Disable" into "Enable" before the second arrives.
document.addEventListener(
  "click",
  (event) => {
    if (event.detail > 1 && event.target instanceof HTMLButtonElement) {
      event.preventDefault();
      event.stopPropagation();
    }
  },
  { capture: true },
);

/**
 * Runs `action`, unless the button is still busy with an earlier one. The button is only marked as
 * disabled, because one that really is loses the focus.
 * @param {HTMLElement} button
 * @param {() => unknown} action
 */
export async function whileBusy(button, action) {
  if (button.ariaDisabled) return;
  button.ariaDisabled = "true";
  try {
    await action();
  } finally {
    button.ariaDisabled = null;
  }
}

/**
 * A button for a row of a list.
 * @param {string} classes With dots between. The first tells it from the row's other controls.
 * @param {string} label
 * @param {string} subject What it acts on, for a screen reader and for the error message.
 * @param {() => unknown} action
 * @returns {HTMLButtonElement}
 */
export function rowButton(classes, label, subject, action) {
  const button = make(
    `button.${classes}`,
    { type: "button", ariaLabel: `${label} ${subject}` },
    label,
  );
  button.onclick = () =>
    whileBusy(button, action).catch((error) => {
      showError(`Could not ${label.toLowerCase()} ${subject}`, error);
    });
  return button;
}

/**
 * @param {HTMLFormElement} form
 * @param {() => unknown} action
 */
export function onSubmit(form, action) {
  form.onsubmit = (event) => {
    event.preventDefault();
    action();
  };
}

/**
 * Clears the form at once, so that the next entry can be made while this one is under way. If the
 * call fails, the entry is put back, unless the next one has been begun.
 * @param {HTMLFormElement} form
 * @param {string} failure What to say then, such as "Could not add the group Shop".
 * @param {() => Promise<unknown>} send
 */
export async function sendAndClear(form, failure, send) {
  const inputs = [...form.querySelectorAll("input")];
  const entered = inputs.map((input) => input.value);
  form.reset();
  showFormError(form, null);
  inputs[0].focus();
  try {
    await send();
  } catch (thrown) {
    const error = /** @type {Error} */ (thrown);
    if (inputs.some((input) => input.value)) {
      // As a plain error it is shown even for a refused key, since this is all that is left of the entry.
      return showError(failure, new Error(error.message));
    }
    inputs.forEach((input, index) => (input.value = entered[index]));
    if (form.checkVisibility()) showFormError(form, error);
    else showError(failure, error);
  }
}

/** @param {string} text */
export async function copy(text) {
  if (navigator.clipboard) {
    await navigator.clipboard.writeText(text);
  } else {
    // Over plain HTTP a page can only copy what is selected.
    const focused = /** @type {HTMLElement} */ (document.activeElement);
    const field = document.body.appendChild(make("input.off-screen", { value: text }));
    field.select();
    const isCopied = document.execCommand("copy");
    field.remove();
    focused.focus();
    if (!isCopied) throw new Error("The browser doesn't allow it.");
  }
  toast(`Copied ${text}`);
}

// Signing in, and showing the view that the address names.

import { onSubmit, whileBusy } from "./actions.js";
import { currentAddress, withPlaceRestored } from "./address.js";
import { apiEvents, call, forgetKey, hasKey, setKey } from "./api.js";
import { $ } from "./dom.js";
import { resumeEditor, suspendEditor } from "./edit.js";
import { showGroups } from "./groups.js";
import { showLinks } from "./links.js";
import { showStats } from "./stats.js";

const VIEWS = { links: showLinks, groups: showGroups, stats: showStats };
const KEY_REVOKED =
  "Your key is no longer valid, so your last action was not carried out. Sign in with another.";

/** @type {HTMLFormElement} */
const signInForm = $("#sign-in");

function showView() {
  const { tab, id } = currentAddress();
  const view = /** @type {keyof VIEWS} */ (id ? "stats" : tab);
  const wasInMain = $("main").contains(document.activeElement);
  for (const section of document.querySelectorAll("section")) section.hidden = section.id !== view;
  for (const link of $("nav").children) link.ariaCurrent = link.hash === `#${tab}` ? "page" : null;
  // The link that led here has just been hidden, and the focus would be lost with it.
  if (wasInMain) $("main").focus({ preventScroll: true });
  return withPlaceRestored(VIEWS[view]);
}

/** Checks the stored key, and shows the page if it is valid. */
async function signIn() {
  let key;
  try {
    key = await call("GET", "/key");
  } catch (error) {
    return askForKey(/** @type {Error} */ (error).message);
  }
  const mayEdit = key.role === "admin";
  $("#who").textContent = key.name;
  document.body.classList.toggle("read-only", !mayEdit);
  signInForm.reset();
  signInForm.hidden = true;
  $("#app").hidden = false;
  $("main").focus({ preventScroll: true });
  resumeEditor(mayEdit);
  showView();
}

/** @param {string} reason */
function askForKey(reason) {
  suspendEditor();
  $("#app").hidden = true;
  signInForm.hidden = false;
  $(".error", signInForm).textContent = reason;
  // If the service merely didn't answer, the stored key can be tried again.
  signInForm.key.required = !hasKey();
  signInForm.key.placeholder = hasKey() ? "The same as before" : "";
  signInForm.key.focus();
}

onSubmit(signInForm, () =>
  whileBusy($("button", signInForm), () => {
    if (signInForm.key.value) setKey(signInForm.key.value.trim());
    $(".error", signInForm).replaceChildren();
    return signIn();
  }),
);

$("#sign-out").onclick = () => {
  forgetKey();
  location.reload();
};

apiEvents.addEventListener("unauthorized", () => {
  forgetKey();
  if (!$("#app").hidden) askForKey(KEY_REVOKED);
});
addEventListener("hashchange", () => $("#app").hidden || showView());

if (hasKey()) signIn();
else askForKey("");

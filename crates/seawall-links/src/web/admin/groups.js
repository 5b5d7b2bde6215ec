// Adding, renaming and deleting groups.

import { onSubmit, rowButton, sendAndClear } from "./actions.js";
import { addressOf } from "./address.js";
import { call, remove } from "./api.js";
import { onLinkChange } from "./changes.js";
import { $, counted, make, showRows } from "./dom.js";
import { Loader } from "./loader.js";

/** @typedef {import("./api.js").Group} Group */

const list = new Loader($("#group-results"));
/** @type {HTMLFormElement} */
const form = $("#new-group");

export function showGroups() {
  list.reset();
  return refresh();
}

function refresh() {
  return list.load(
    "groups",
    () => call("GET", "/groups"),
    ({ groups }) => showRows($("#group-list"), groups, row),
  );
}

/** @param {Group} group */
function row(group) {
  const path = `/groups/${group.id}`;
  const rename = async () => {
    const name = prompt("New name", group.name);
    if (name !== null) await call("PATCH", path, { name }).finally(refresh);
  };
  const confirmDelete = async () => {
    if (confirm(`Delete the group ${group.name}? Its links and their statistics stay.`)) {
      await remove(path).finally(refresh);
    }
  };
  return make(
    "li",
    {},
    make(
      "div",
      {},
      make(
        "div.name",
        {},
        make("a.group", { href: addressOf("links", { group: group.name }) }, group.name),
      ),
      make("div.quiet", {}, counted(group.links, "link")),
    ),
    make("a.visits", { href: `#groups/${group.id}` }, counted(group.visits, "visit")),
    make(
      "div.actions.writes",
      {},
      rowButton("rename", "Rename", group.name, rename),
      rowButton("delete.danger", "Delete", group.name, confirmDelete),
    ),
  );
}

onSubmit(form, () => {
  const name = $("input", form).value;
  sendAndClear(form, `Could not add the group ${name}`, () =>
    call("POST", "/groups", { name }).finally(refresh),
  );
});

// A change to a link may be answered after the user has come here.
onLinkChange(() => $("#groups").checkVisibility() && refresh());

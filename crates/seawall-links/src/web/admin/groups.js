// Adding, renaming and deleting groups.

import { call } from "./api.js";
import { $, button, counted, latest, make, onSubmit } from "./page.js";

export const showGroups = latest(
  () => call("GET", "/groups"),
  ({ groups }) => $("#group-list").replaceChildren(...groups.map(row)),
);

function row(group) {
  const change = (method, body) => call(method, `/groups/${group.id}`, body).then(showGroups);
  const rename = () => {
    const name = prompt("New name", group.name);
    return name && change("PATCH", { name });
  };
  const remove = () => confirm(`Delete ${group.name} and its statistics? Its links stay.`) && change("DELETE");
  return make("li", {},
    make("div", {},
      make("div.name", {}, make("span.clipped", {}, group.name)),
      make("div.quiet", {}, counted(group.links, "link"))),
    make("a.visits", { href: `#groups/${group.id}` }, counted(group.visits, "visit")),
    make("div.actions.writes", {},
      button("button.rename", "Rename", rename),
      button("button.danger", "Delete", remove)));
}

onSubmit($("#new-group"), async (fields) => {
  await call("POST", "/groups", fields);
  $("#new-group").reset();
  await showGroups();
});

// Signing in, and choosing the view from the address: #links, #groups, #links/7 or #groups/2.

import { call, forgetKey, hasKey, setKey } from "./api.js";
import { showGroups } from "./groups.js";
import { showLinks } from "./links.js";
import { $, onSubmit, toast } from "./page.js";
import { showStats } from "./stats.js";

async function route() {
  const [, tab = "links", id] = location.hash.match(/^#(links|groups)(?:\/(\d+))?$/) ?? [];
  for (const section of document.querySelectorAll("section")) {
    section.hidden = section.id !== (id ? "stats" : tab);
  }
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.hash === `#${tab}` ? "page" : null;
  }
  if (id) await showStats(`/${tab}/${id}`);
  else await (tab === "links" ? showLinks() : showGroups());
}

async function enter() {
  const key = await call("GET", "/key");
  const isReadOnly = key.role !== "admin";
  $("#who").textContent = isReadOnly ? `${key.name} (read-only)` : key.name;
  document.body.classList.toggle("read-only", isReadOnly);
  $("#sign-in").reset();
  $("#sign-in").hidden = true;
  $("#app").hidden = false;
  route();
}

function askForKey() {
  $("#edit").close();
  $("#app").hidden = true;
  $("#sign-in").hidden = false;
  $("#sign-in input").focus();
}

onSubmit($("#sign-in"), ({ key }) => {
  setKey(key.trim());
  return enter();
});
$("#sign-out").onclick = () => {
  forgetKey();
  location.reload();
};
addEventListener("signedout", () => {
  forgetKey();
  askForKey();
});
addEventListener("hashchange", () => $("#app").hidden || route());
addEventListener("unhandledrejection", ({ reason }) => toast(reason.message));

if (hasKey()) enter().finally(() => $("#app").hidden && askForKey());
else askForKey();

// Creating, searching and editing links.

import { call } from "./api.js";
import { $, attempt, button, copy, counted, latest, make, onSubmit, toast } from "./page.js";

const PENDING = "Saved. Redis is away, so other servers will follow shortly.";

export const showLinks = () => Promise.all([search(), offerGroups()]);

const search = latest(
  (cursor) => {
    const filter = { q: $("#search").value, group: $("#group-filter").value, ...(cursor && { cursor }) };
    return call("GET", `/links?${new URLSearchParams(filter)}`);
  },
  ({ links, next }, cursor) => {
    $("#link-list")[cursor ? "append" : "replaceChildren"](...links.map(row));
    $("#more").hidden = !next;
    $("#more").onclick = () => attempt($("#more"), () => search(next));
  },
);

async function offerGroups() {
  const { groups } = await call("GET", "/groups");
  const filter = $("#group-filter");
  const chosen = filter.value;
  const options = () => groups.map(({ name }) => new Option(name, name, false, name === chosen));
  $("#group-names").replaceChildren(...options());
  filter.replaceChildren(new Option("All groups", ""), ...options());
  if (filter.value !== chosen) await search();
}

function row(link) {
  const change = async (fields) => {
    const saved = await call("PATCH", `/links/${link.id}`, fields);
    item.replaceWith(row(saved));
    if (saved.pending) toast(PENDING);
  };
  const expiry = link.expires_at && new Date(link.expires_at);
  const item = make("li", {},
    make("div", {},
      make("div.name", {},
        make("a.clipped", { href: link.short_url, target: "_blank" }, link.short_url.replace(/^\w+:\/\//, "")),
        link.group && make("span.badge.clipped", {}, link.group),
        !link.enabled && make("span.badge.off", {}, "disabled"),
        expiry && (expiry > Date.now()
          ? make("span.badge", {}, `until ${expiry.toLocaleDateString()}`)
          : make("span.badge.off", {}, "expired"))),
      link.title && make("div.clipped", { title: link.title }, link.title),
      make("div.quiet.clipped", { title: link.target }, link.target)),
    make("a.visits", { href: `#links/${link.id}` }, counted(link.visits, "visit")),
    make("div.actions", {},
      button("button.copy", "Copy", () => copy(link.short_url)),
      button("button.edit.writes", "Edit", () => edit(link, item, change)),
      button("button.toggle.writes", link.enabled ? "Disable" : "Enable", () => change({ enabled: !link.enabled }))));
  return item;
}

function edit(link, item, change) {
  const form = $("#edit form");
  for (const input of form.querySelectorAll("input")) input.value = link[input.name] ?? "";
  form.elements.expires_at.value = link.expires_at ? localTime(link.expires_at) : "";
  form.querySelector(".error").replaceChildren();
  const before = new FormData(form);

  onSubmit(form, async (fields) => {
    // Only what was touched, so that somebody else's change to the rest stays.
    await change(forApi(Object.entries(fields).filter(([name, text]) => text !== before.get(name))));
    $("#edit").close();
    await offerGroups();
  });
  form.elements.remove.onclick = () => attempt(form.elements.remove, async () => {
    if (!confirm(`Delete ${link.short_url} and its statistics?`)) return;
    const { pending } = await call("DELETE", `/links/${link.id}`);
    item.remove();
    $("#edit").close();
    if (pending) toast(PENDING);
  });
  $("#edit").showModal();
}

function localTime(moment) {
  const date = new Date(moment);
  return new Date(date - date.getTimezoneOffset() * 60_000).toISOString().slice(0, 16);
}

function forApi(entries) {
  const value = (name, text) => (name === "expires_at" ? new Date(text).toISOString() : text);
  return Object.fromEntries(entries.map(([name, text]) => [name, text.trim() ? value(name, text.trim()) : null]));
}

onSubmit($("#create"), async (fields) => {
  $("#created").hidden = true;
  const link = await call("POST", "/links", forApi(Object.entries(fields)));
  $("#create").reset();
  $("#created strong").textContent = link.short_url;
  $("#created button").onclick = () => copy(link.short_url);
  $("#created").hidden = false;
  if (link.pending) toast(PENDING);
  await showLinks();
});

let typingTimer;
$("#search").oninput = () => {
  clearTimeout(typingTimer);
  typingTimer = setTimeout(() => search(), 200);
};
$("#group-filter").onchange = () => search();
$("#edit [name=cancel]").onclick = () => $("#edit").close();

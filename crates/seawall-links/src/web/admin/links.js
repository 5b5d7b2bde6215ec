// The list of links, with its search and its filter.

import { copy, rowButton, whileBusy } from "./actions.js";
import { addressOf, currentAddress, replaceAddress, savePlace, savedPlace } from "./address.js";
import { call, serverTime } from "./api.js";
import { onLinkChange, updateLink } from "./changes.js";
import { refreshCreated } from "./create.js";
import { $, counted, make, showRows } from "./dom.js";
import { openEditor } from "./edit.js";
import { Loader } from "./loader.js";

/** @typedef {import("./api.js").Link} Link */
/** @typedef {import("./api.js").Group} Group */
/** @typedef {{ links: Link[], next: number | null }} Page */

const PAGE_SIZE = 50;
const LARGEST_PAGE = 500;
const TYPING_DELAY_MS = 200;

const list = new Loader($("#link-results"));
const groupNames = new Loader($("#group-choice"));

/** @type {Page} All the rows that are shown, as one page. */
let shown = { links: [], next: null };
let typingTimer = 0;

export function showLinks() {
  clearTimeout(typingTimer);
  $("#search").value = filter().q;
  list.reset();
  return refresh();
}

function filter() {
  const { parameters } = currentAddress();
  return { q: parameters.get("q") ?? "", group: parameters.get("group") ?? "" };
}

function refresh() {
  loadGroupNames();
  return loadRows(savedPlace().rows ?? PAGE_SIZE);
}

/**
 * @param {number} count How many rows the list should have.
 * @param {Page} [start] The rows to go on from. Without it, all rows are loaded afresh.
 */
function loadRows(count, start) {
  const wanted = filter();
  const fetchRows = async () => {
    let page = start;
    while (!page || (page.next !== null && page.links.length < count)) {
      const limit = Math.min(count - (page?.links.length ?? 0), LARGEST_PAGE);
      const query = new URLSearchParams({ ...wanted, limit: `${limit}` });
      if (page) query.set("cursor", `${page.next}`);
      /** @type {Page} */
      const { links, next } = await call("GET", `/links?${query}`);
      page = { links: [...(page?.links ?? []), ...links], next };
    }
    return page;
  };
  return list.load(JSON.stringify(wanted), fetchRows, (page) => {
    show(page);
    refreshCreated(page.links);
    $("#link-list").dataset.empty = wanted.q || wanted.group ? "No links match." : "No links yet.";
  });
}

/** @param {Page} page */
function show(page) {
  shown = page;
  showRows($("#link-list"), page.links, row);
  $("#more").hidden = page.next === null;
}

function loadGroupNames() {
  /** @param {{ groups: Group[] }} answer */
  const offer = ({ groups }) => {
    const names = groups.map(({ name }) => name);
    const chosen = filter().group;
    const options = () => names.map((name) => new Option(name, name));
    const missing =
      chosen && !names.includes(chosen) ? [new Option(`${chosen} (no such group)`, chosen)] : [];
    $("#group-names").replaceChildren(...options());
    $("#group-filter").replaceChildren(new Option("All groups", ""), ...missing, ...options());
    $("#group-filter").value = chosen;
  };
  $("#group-filter").value = filter().group;
  return groupNames.load("groups", () => call("GET", "/groups"), offer);
}

/** @param {Link} link */
function row(link) {
  const name = link.short_url.replace(/^\w+:\/\//, "");
  const toggle = () => updateLink(link.id, { enabled: !link.enabled });
  return make(
    "li",
    {},
    make(
      "div",
      {},
      make(
        "div.name",
        {},
        make("a.short-url", { href: link.short_url, target: "_blank" }, name),
        link.group &&
          make("a.group.badge", { href: addressOf("links", { group: link.group }) }, link.group),
        !link.enabled && make("span.badge.off", {}, "disabled"),
        link.expires_at && expiryBadge(new Date(link.expires_at)),
      ),
      link.title && make("div.clipped", { title: link.title }, link.title),
      make("div.quiet.clipped", { title: link.target }, link.target),
    ),
    make("a.visits", { href: `#links/${link.id}` }, counted(link.visits, "visit")),
    make(
      "div.actions",
      {},
      rowButton("copy", "Copy", name, () => copy(link.short_url)),
      rowButton("edit.writes", "Edit", name, () => openEditor(link)),
      rowButton("toggle.writes", link.enabled ? "Disable" : "Enable", name, toggle),
    ),
  );
}

/** @param {Date} expiry */
function expiryBadge(expiry) {
  if (expiry.getTime() <= serverTime()) return make("span.badge.off", {}, "expired");
  return make(
    "span.badge",
    {},
    `until ${expiry.toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" })}`,
  );
}

function isVisible() {
  return $("#links").checkVisibility();
}

function applyFilter() {
  clearTimeout(typingTimer);
  if (!isVisible()) return;
  const group = $("#group-filter").selectedIndex < 0 ? filter().group : $("#group-filter").value;
  replaceAddress(addressOf("links", { q: $("#search").value, group }));
  loadRows(PAGE_SIZE);
}

$("#group-filter").onchange = applyFilter;
$("#search").oninput = () => {
  clearTimeout(typingTimer);
  typingTimer = setTimeout(applyFilter, TYPING_DELAY_MS);
};

$("#more").onclick = () =>
  whileBusy($("#more"), async () => {
    const before = shown.links.length;
    savePlace({ rows: before + PAGE_SIZE });
    // Unless the rows that are shown are known to be current, they are loaded again too.
    await loadRows(
      before + PAGE_SIZE,
      $("#link-results").dataset.state === "ready" ? shown : undefined,
    );
    if ([$("#more"), document.body].includes(document.activeElement)) {
      $(`#link-list li:nth-child(${before + 1}) a`)?.focus();
    }
  });

// The row changes at once. The list is then loaded again, which also replaces any load that began
// before the change and would bring the old row back.
onLinkChange((id, link) => {
  show({ ...shown, links: shown.links.flatMap((old) => (old.id === id ? (link ?? []) : old)) });
  if (isVisible()) refresh();
});

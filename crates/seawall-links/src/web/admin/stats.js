// The visits of a link or a group.

import { call } from "./api.js";
import { $, counted, latest, make } from "./page.js";

const DAY = 86_400_000;
const NAMES_SHOWN = 8;

export function showStats(path) {
  for (const part of ["#stats h2", "#totals", "#chart", "#breakdowns"]) $(part).replaceChildren();
  $("#period").onchange = () => report(path);
  return report(path);
}

const report = latest(
  (path) => {
    const from = new Date(Date.now() - ($("#period").value - 1) * DAY).toISOString().slice(0, 10);
    return Promise.all([call("GET", path), call("GET", `${path}/stats?from=${from}`)]);
  },
  ([subject, stats]) => {
    $("#stats h2").textContent = subject.short_url ?? subject.name;
    const totals = { Visits: stats.visits, Visitors: stats.visitors, Bots: stats.bots, "All time": stats.total_visits };
    $("#totals").replaceChildren(...Object.entries(totals).map(([name, count]) =>
      make("div", {}, make("dt", {}, name), make("dd", {}, count.toLocaleString()))));
    chart(stats.days);
    const breakdowns = { Referrers: stats.referrers, Browsers: stats.browsers, Systems: stats.systems, Devices: stats.devices };
    $("#breakdowns").replaceChildren(...Object.entries(breakdowns).map(([title, counts]) =>
      breakdown(title, counts, stats.visits)));
  },
);

function chart(days) {
  const top = Math.max(1, ...days.map((day) => day.visits));
  const column = ({ date, visits, visitors }) =>
    make("div", { title: `${dayName(date)}: ${counted(visits, "visit")}, ${counted(visitors, "visitor")}` },
      bar("i", "height", visits / top),
      bar("i.visitors", "height", visitors / top));
  $("#chart").replaceChildren(...days.map(column));
  $("#chart").dataset.top = `${top.toLocaleString()} a day`;
  $("#chart").ariaLabel = `Visits by day, up to ${top}`;
  $("#axis > :first-child").textContent = dayName(days[0].date);
  $("#axis > :last-child").textContent = dayName(days.at(-1).date);
}

function breakdown(title, counts, total) {
  const share = ({ name, visits }) =>
    make("div.share", {},
      make("div.line", {}, make("span.clipped", { title: name }, name), make("span", {}, visits.toLocaleString())),
      bar("i", "width", visits / total));
  return make("div.card", {},
    make("h3", {}, title),
    !counts.length && make("p.quiet", {}, "No visits yet."),
    ...counts.slice(0, NAMES_SHOWN).map(share));
}

function bar(name, side, share) {
  const element = make(name, {});
  element.style[side] = `${100 * share}%`;
  return element;
}

const dayName = (date) => new Date(date).toLocaleDateString(undefined, { day: "numeric", month: "short", timeZone: "UTC" });

// The visits of a link or a group.

import { addressOf, currentAddress, replaceAddress } from "./address.js";
import { call } from "./api.js";
import { $, counted, make } from "./dom.js";
import { Loader } from "./loader.js";

/** @typedef {{ date: string, visits: number, visitors: number, bots: number }} Day */
/** @typedef {{ name: string, visits: number }} Count */

const USUAL_DAYS = "30";
const NAMES_SHOWN = 8;

const report = new Loader($("#report"));

export function showStats() {
  $("#stats h2").replaceChildren();
  $("#period").value = currentAddress().parameters.get("days");
  $("#period").value ||= USUAL_DAYS;
  report.reset();
  return loadReport();
}

$("#period").onchange = () => {
  const { tab, id } = currentAddress();
  replaceAddress(addressOf(`${tab}/${id}`, { days: $("#period").value }));
  loadReport();
};

function loadReport() {
  const { tab, id } = currentAddress();
  // The service works out the dates, because the browser's clock may be wrong.
  const path = `/${tab}/${id}/stats?days=${$("#period").value}`;
  const fetchBoth = () => Promise.all([call("GET", `/${tab}/${id}`), call("GET", path)]);
  return report.load(path, fetchBoth, ([subject, stats]) => {
    $("#stats h2").textContent = subject.short_url ?? subject.name;
    $("#of-group").hidden = tab !== "groups";
    $("#of-group a").href = addressOf("links", { group: subject.name });
    showTotals(stats);
    showChart(stats.days);
    $("#days tbody").replaceChildren(...stats.days.toReversed().map(dayRow));
    showBreakdowns(stats);
  });
}

/** @param {any} stats */
function showTotals(stats) {
  const totals = {
    Visits: stats.visits,
    Visitors: stats.visitors,
    Bots: stats.bots,
    "All time": stats.total_visits,
  };
  const figures = Object.entries(totals).map(([name, count]) =>
    make("div", {}, make("dt", {}, name), make("dd", {}, count.toLocaleString())),
  );
  $("#totals").replaceChildren(...figures);
}

/** @param {Day[]} days */
function showChart(days) {
  const most = Math.max(1, ...days.map((day) => day.visits));
  const columns = days.map(({ date, visits, visitors }) =>
    make(
      "div",
      { title: `${dayName(date)}: ${counted(visits, "visit")}, ${counted(visitors, "visitor")}` },
      bar("i", "height", visits / most),
      bar("i.visitors", "height", visitors / most),
    ),
  );
  $("#chart").replaceChildren(...columns);
  $("#chart").dataset.top = `${most.toLocaleString()} a day`;
  $("#axis > :first-child").textContent = dayName(days[0].date);
  $("#axis > :last-child").textContent = dayName(days[days.length - 1].date);
}

/** @param {Day} day */
function dayRow({ date, visits, visitors, bots }) {
  const cells = [visits, visitors, bots].map((count) => make("td", {}, count.toLocaleString()));
  return make("tr", {}, make("th", { scope: "row" }, dayName(date)), ...cells);
}

/** @param {any} stats */
function showBreakdowns(stats) {
  const ifEmpty = stats.total_visits > 0 ? "No visits in this period." : "No visits yet.";
  const cards = ["Referrers", "Browsers", "Systems", "Devices"].map((title) => {
    const counts = stats[title.toLowerCase()];
    const content =
      counts.length > 0 ? shares(counts, stats.visits) : [make("p.quiet", {}, ifEmpty)];
    return make("div.card", {}, make("h3", {}, title), ...content);
  });
  $("#breakdowns").replaceChildren(...cards);
}

/**
 * The largest counts and "(direct)", and then the rest folded under their sum.
 * @param {Count[]} counts
 * @param {number} total
 */
function shares(counts, total) {
  /** @param {Count} count */
  const share = ({ name, visits }) =>
    make(
      "div.share",
      {},
      make("div.line", {}, make("span", {}, name), make("span", {}, visits.toLocaleString())),
      bar("i", "width", visits / total),
    );
  const first = counts.filter(({ name }, rank) => rank < NAMES_SHOWN || name === "(direct)");
  const rest = counts.filter((count) => !first.includes(count));
  if (rest.length <= 1) return counts.map(share);

  const visits = rest.reduce((sum, count) => sum + count.visits, 0);
  const summary = make("summary", {}, `The rest: ${counted(visits, "visit")}`);
  return [...first.map(share), make("details", {}, summary, ...rest.map(share))];
}

/**
 * @param {string} name
 * @param {"width" | "height"} side
 * @param {number} fraction
 */
function bar(name, side, fraction) {
  const element = make(name, {});
  element.style[side] = `${100 * fraction}%`;
  return element;
}

/** @param {string} date */
function dayName(date) {
  return new Date(date).toLocaleDateString(undefined, { dateStyle: "medium", timeZone: "UTC" });
}

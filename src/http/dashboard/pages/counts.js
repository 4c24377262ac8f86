// Counts over a range of time: a table of all cameras, or a chart for each line and zone of one.

import { EVERYWHERE, getJson, repeat, saveFile } from "../core/api.js";
import { arrange, button, callout, fill, head, latestOnly, link, make, notice, text, total } from "../core/dom.js";
import { attributeFilter, cameraNames, filterBar, labelNames, rangeFilters, textFilter } from "../core/filters.js";
import { failure, missingNodes } from "../core/notices.js";
import { addressWith } from "../core/router.js";
import { byName } from "../core/status.js";
import { timeRange } from "../core/time.js";
import { sum } from "../core/words.js";
import { tally } from "../live/today.js";
import { Chart } from "./chart.js";

const REFRESH_MS = 10_000;
const HOUR_MS = 3_600_000;

/** The shortest interval that gives a readable chart of the range. */
function intervalFor({ since, until }) {
  const hours = ((until ? Date.parse(until) : Date.now()) - Date.parse(since)) / HOUR_MS;
  if (hours <= 3) return "minute";
  return hours > 8 * 24 ? "day" : "hour";
}

function parameters(query) {
  const { stream, label, attributes } = query;
  const range = timeRange(query.range || query.since || query.until ? query : { range: "today" });
  return { stream, label, attributes, by: query.range === "today" || !(query.range || query.since) ? "hour" : intervalFor(range), ...range, ...EVERYWHERE };
}

/** The API gives each interval whole, so the table may use days only if the range is made of them. */
function forTable(chosen) {
  const isMidnight = (time) => !time || new Date(time).setHours(0, 0, 0, 0) === Date.parse(time);
  return chosen.since && isMidnight(chosen.since) && isMidnight(chosen.until) ? { ...chosen, by: "day" } : chosen;
}

/** Says so if the whole intervals go beyond a range that the user has entered. */
function widening(rows, { by, since, until }) {
  const isWider = rows.some(({ start, end }) => Date.parse(start) < Date.parse(since) || Date.parse(end) > Date.parse(until));
  return isWider && callout("idle", text("p", `The range is widened to whole ${by}s.`));
}

const byRule = (rows) => Map.groupBy(rows, ({ stream, kind, rule }) => JSON.stringify([stream, kind, rule]));

function table(rules) {
  const row = (rows) => {
    const { stream, kind, rule } = rows[0];
    const camera = make("th", { scope: "row" }, link(stream, addressWith({ stream }), "a.more"));
    return make("tr", {}, camera, text(`td.${kind}`, rule), ...["in", "out"].map((key) => text("td.number", sum(rows, key).toLocaleString())));
  };
  const heading = make("tr", {}, text("th", "Camera"), text("th", "Line or zone"), text("th.number", "In"), text("th.number", "Out"));
  const sorted = rules.toSorted((a, b) => byName(a[0].stream, b[0].stream));
  return make("table", {}, make("thead", {}, heading), make("tbody", {}, ...sorted.map(row)));
}

function ruleTotal(rows) {
  const { rule, kind } = rows[0];
  const peak = rows.reduce((most, row) => Math.max(most, row.peak_occupancy ?? 0), 0);
  return total(rule, kind === "line" ? tally(rows, kind) : `${tally(rows, kind)} · peak ${peak}`, kind);
}

const allTotals = (rows) => Object.entries({ line: "All lines", zone: "All zones" }).map(([kind, words]) => rows.some((row) => row.kind === kind) && total(words, tally(rows, kind), kind));

export function countsPage(signal) {
  const filters = filterBar(textFilter("stream", "Camera", "All cameras", cameraNames), textFilter("label", "Label", "Any", labelNames), attributeFilter(), ...rangeFilters("today"));
  const [remark, totals, overview, chartList] = [make("div"), make("div.totals"), make("div.sheet"), make("div.charts")];
  const nextSignal = latestOnly(signal);
  let [query, charts] = [{}, new Map()];

  function draw({ counts, missing }, chosen) {
    const [{ stream, by, since }, rules] = [chosen, byRule(counts)];
    const empty = counts.length === 0 && notice("No counts", text("p", "sightd counts what crosses a camera's lines and enters its zones."));
    fill(remark, missingNodes(missing, "counts"), (query.since || query.until) && widening(counts, chosen), empty);
    fill(totals, ...(stream ? [...rules.values()].map(ruleTotal) : allTotals(counts)));
    fill(overview, !stream && counts.length > 0 && table([...rules.values()]));
    charts = new Map(stream ? [...rules.keys()].map((key) => [key, charts.get(key) ?? new Chart()]) : []);
    for (const [key, chart] of charts) chart.show(rules.get(key), by, Date.parse(since));
    arrange(chartList, [...charts.values()].map(({ element }) => element));
  }

  function showFailure(error) {
    for (const part of [totals, overview, chartList]) part.replaceChildren();
    fill(remark, failure("Counts could not be loaded", error));
  }

  async function load(until) {
    const chosen = query.stream ? parameters(query) : forTable(parameters(query));
    try {
      draw(await getJson("/api/v1/counts", chosen, until), chosen);
    } catch (error) {
      if (!until.aborted) showFailure(error);
    }
  }

  function show(latest) {
    query = latest;
    filters.show(query);
    const until = nextSignal();
    repeat(until, () => load(until), (_, duration) => Math.max(REFRESH_MS, 10 * duration));
  }

  const download = () => saveFile("/api/v1/counts", { ...parameters(query), format: "csv" }, `${query.stream ?? "all"}-counts.csv`, signal).catch(showFailure);
  const element = make("div.counts", {}, head("Counts", button("Download CSV", download)), filters.element, remark, totals, overview, chartList);
  return { title: "Counts", element, show, update: filters.update };
}

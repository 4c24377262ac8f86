// One camera's counts: today's totals, and a chart for each line and zone.

import { repeat, request } from "./api.js";
import { button, field, fill, make, notice, panel, text, total } from "./dom.js";

const REFRESH_MS = 10_000;
const MINUTE_MS = 60_000;
/** An interval that was watched for less than this is shaded. */
const MIN_COVERAGE = 0.9;

const timezone = Intl.DateTimeFormat().resolvedOptions().timeZone;

function midnight(daysAgo) {
  const date = new Date();
  date.setDate(date.getDate() - daysAgo);
  return date.setHours(0, 0, 0, 0);
}

/** For each range: its interval, and its start. */
const RANGES = {
  Today: ["hour", () => midnight(0)],
  "Last hour": ["minute", () => (Math.floor(Date.now() / MINUTE_MS) - 59) * MINUTE_MS],
  "Last 7 days": ["hour", () => midnight(6)],
  "Last 30 days": ["day", () => midnight(29)],
  "Last year": ["day", () => midnight(364)],
};

const sum = (rows, key) => rows.reduce((all, row) => all + row[key], 0);
const byRule = (rows) => [...Map.groupBy(rows, (row) => `${row.kind} ${row.rule}`).values()];
const when = (time, by) => new Date(time).toLocaleString([], { dateStyle: "medium", timeStyle: by === "day" ? undefined : "short" });

function todayTotal(rows) {
  const { rule, kind } = rows[0];
  const peak = Math.max(...rows.map((row) => row.peak_occupancy ?? 0));
  const [inward, outward] = ["in", "out"].map((key) => sum(rows, key).toLocaleString());
  return total(rule, kind === "line" ? `${inward} in · ${outward} out` : `${inward} entered · peak ${peak}`, kind);
}

function details(rows, by) {
  const { start, coverage, peak_occupancy: peak } = rows[0];
  const stay = (row) => (row.mean_stay_seconds === null ? "" : `; stay ${Math.round(row.mean_stay_seconds)} s on average, 90% within ${Math.round(row.p90_stay_seconds)} s`);
  const labels = rows.filter((row) => row.in + row.out > 0).map((row) => `${row.label}: ${row.in} in, ${row.out} out${stay(row)}`);
  return [when(start, by), ...labels, peak !== null && `Peak occupancy ${peak}`, `Watched ${Math.round(100 * coverage)}% of the time`].filter(Boolean).join("\n");
}

/** The plot is shaded as not watched, and each interval that was watched covers that up. */
function chart(rows, by, since) {
  const intervals = [...Map.groupBy(rows, (row) => row.start).values()];
  const span = Date.parse(rows.at(-1).end) - since;
  const highest = Math.max(1, ...intervals.flatMap((each) => [sum(each, "in"), sum(each, "out")]));
  const percent = (share) => `${100 * share}%`;
  const columns = intervals.map((each) => {
    const bars = ["in", "out"].map((key) => {
      const bar = make(`span.${key}`);
      bar.style.height = percent(sum(each, key) / highest);
      return bar;
    });
    const [start, end] = [Date.parse(each[0].start), Date.parse(each[0].end)];
    const column = make(each[0].coverage < MIN_COVERAGE ? "div" : "div.watched", { title: details(each, by) }, ...bars);
    Object.assign(column.style, { left: percent((start - since) / span), width: percent((end - start) / span) });
    return column;
  });
  const summary = `${sum(rows, "in").toLocaleString()} in, ${sum(rows, "out").toLocaleString()} out`;
  const legend = make("div.legend", {}, text("strong", summary), text("span.in", "In"), text("span.out", "Out"), text("span.gap", "Not fully watched"));
  const plot = make("div.plot", { role: "img", ariaLabel: `${rows[0].rule}: ${summary}` }, ...columns);
  const axis = make("div.axis.quiet", {}, text("span", when(since, by)), text("span", `Highest: ${highest.toLocaleString()} per ${by}`), text("span", when(rows.at(-1).start, by)));
  return panel(`${rows[0].kind} ${rows[0].rule}`, legend, plot, axis);
}

export function countsPage(signal, camera) {
  const stream = make("select");
  const range = make("select", {}, ...Object.keys(RANGES).map((name) => new Option(name)));
  const [today, charts] = [make("div.totals"), make("div.charts")];
  let loading = null;

  function query(name) {
    const [by, since] = RANGES[name];
    return { stream: stream.value, by, since: new Date(since()).toISOString(), timezone };
  }

  const showError = (error) => fill(charts, notice("Counts could not be loaded", text("p.error", error.message)));

  async function load(until) {
    const rowsOf = async (chosen) => (await (await request("/api/v1/counts", chosen, until)).json()).counts;
    try {
      const chosen = query(range.value);
      const [ofToday, rows] = [await rowsOf({ ...query("Today"), by: "day" }), await rowsOf(chosen)];
      fill(today, ...byRule(ofToday).map(todayTotal));
      const empty = rows.length === 0 && notice("No counts", text("p", "A camera's lines and zones are counted."));
      fill(charts, empty, ...byRule(rows).map((each) => chart(each, chosen.by, Date.parse(chosen.since))));
    } catch (error) {
      if (!until.aborted) showError(error);
    }
  }

  function restart() {
    loading?.abort();
    loading = new AbortController();
    const until = AbortSignal.any([signal, loading.signal]);
    repeat(until, () => load(until), () => REFRESH_MS);
  }

  async function download() {
    const response = await request("/api/v1/counts", { ...query(range.value), format: "csv" }, signal);
    const href = URL.createObjectURL(await response.blob());
    signal.addEventListener("abort", () => URL.revokeObjectURL(href));
    make("a", { href, download: `${stream.value}-counts.csv` }).click();
  }

  function update(streams) {
    const counting = streams.filter(({ lines, zones }) => lines.length + zones.length > 0).map(({ name }) => name);
    const chosen = stream.value || camera || counting[0];
    if (!chosen) return fill(charts, notice("No counts", text("p", "No camera has a line or a zone.")));
    fill(stream, ...[...new Set([...counting, chosen])].map((name) => new Option(name, name)));
    stream.value = chosen;
    if (!loading) restart();
  }

  const head = make("div.head", {}, text("h1", "Counts"), make("div.tools", {}, button("Download CSV", () => download().catch(showError))));
  const filters = make("div.filters", { onchange: restart }, field("Camera", stream), field("Range", range));
  return { title: "Counts", element: make("div.counts", {}, head, filters, text("h2", "Today"), today, charts), update };
}

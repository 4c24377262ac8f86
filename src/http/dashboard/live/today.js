// Today's totals. They come from the store, so a restart or a handover does not reset them.

import { EVERYWHERE, getJson, repeat } from "../core/api.js";
import { timeRange } from "../core/time.js";
import { sum } from "../core/words.js";

const REFRESH_MS = 3000;
/** The totals of many cameras are costly, so at most this share of the time goes into them. */
const MAX_DUTY = 0.05;

/** Gives `show` a map from each stream's name to its rows. Without `stream`, it has all streams. */
export function watchToday(signal, stream, show) {
  async function refresh() {
    const query = { stream, by: "day", ...timeRange({ range: "today" }), ...EVERYWHERE };
    // The banner reports a daemon that does not answer.
    const answer = await getJson("/api/v1/counts", query, signal).catch(() => null);
    if (answer) show(Map.groupBy(answer.counts, (row) => row.stream), answer.missing);
  }
  repeat(signal, refresh, (_, duration) => Math.min(60_000, Math.max(REFRESH_MS, duration / MAX_DUTY)));
}

/** The totals in `rows` of all lines or zones, or of the one called `rule`. */
export function tally(rows, kind, rule) {
  const chosen = rows.filter((row) => row.kind === kind && (rule === undefined || row.rule === rule));
  const [inward, outward] = ["in", "out"].map((key) => sum(chosen, key).toLocaleString());
  return kind === "line" ? `${inward} in · ${outward} out` : `${inward} entered`;
}

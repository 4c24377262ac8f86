// Times and ranges of time, in the browser's time zone.

const MINUTE_MS = 60_000;

export const timezone = Intl.DateTimeFormat().resolvedOptions().timeZone;

function midnight(daysAgo) {
  const date = new Date();
  date.setDate(date.getDate() - daysAgo);
  return date.setHours(0, 0, 0, 0);
}

const minutesAgo = (minutes) => Date.now() - minutes * MINUTE_MS;

/** For each `range` of an address: its name, and its start and end. */
export const RANGES = {
  "10m": ["Last 10 minutes", () => [minutesAgo(10)]],
  "1h": ["Last hour", () => [minutesAgo(60)]],
  today: ["Today", () => [midnight(0)]],
  yesterday: ["Yesterday", () => [midnight(1), midnight(0)]],
  "7d": ["Last 7 days", () => [midnight(6)]],
  "30d": ["Last 30 days", () => [midnight(29)]],
  "1y": ["Last year", () => [midnight(364)]],
};

/** The API's `since` and `until` for the query of an address. */
export function timeRange({ range, since, until }) {
  if (!Object.hasOwn(RANGES, range)) return { since, until, timezone };
  const [start, end] = RANGES[range][1]().map((time) => new Date(time).toISOString());
  return { since: start, until: end, timezone };
}

/** Formats a time, with its date unless that is today. */
export function formatTime(time) {
  const date = new Date(time);
  const isToday = date.toDateString() === new Date().toDateString();
  return date.toLocaleString([], { dateStyle: isToday ? undefined : "medium", timeStyle: "medium" });
}

/** The instant of the values of a date field and a time field. As an end, a date alone includes its day. */
export function fromFields(day, time, isEnd) {
  const date = new Date(`${day}T${time || "00:00"}`);
  if (Number.isNaN(date.getTime())) return null;
  if (isEnd && !time) date.setDate(date.getDate() + 1);
  return date.toISOString();
}

/** The reverse of `fromFields`. */
export function toFields(instant, isEnd) {
  // Date takes a date alone as UTC, and the API takes it in `timezone`.
  const date = new Date(instant?.includes("T") ? instant : `${instant}T00:00`);
  if (Number.isNaN(date.getTime())) return ["", ""];
  const isMidnight = date.getHours() + date.getMinutes() === 0;
  if (isEnd && isMidnight) date.setDate(date.getDate() - 1);
  const local = new Date(date - date.getTimezoneOffset() * MINUTE_MS).toISOString();
  return [local.slice(0, 10), isMidnight ? "" : local.slice(11, 16)];
}

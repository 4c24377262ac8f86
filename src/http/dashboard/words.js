// Formats the API's values for display.

export const spaced = (word) => word.replaceAll("_", " ");

export const capitalise = (words) => words.replace(/^./u, (first) => first.toUpperCase());

export const pluralise = (count, noun) => `${count.toLocaleString()} ${noun}${count === 1 ? "" : "s"}`;

export const cameraLink = (name) => `#/camera?${new URLSearchParams({ name })}`;

export function condition({ state, health, idle }) {
  if (state === "down") return { words: "Down", tone: "bad" };
  if (state !== "up") return { words: capitalise(spaced(state)), tone: "idle" };
  if (health.length > 0) return { words: capitalise(health.map(spaced).join(", ")), tone: "warn" };
  return { words: idle ? "Idle" : "Live", tone: "good" };
}

/** Formats a time, with its date unless that is today. */
export function formatTime(time) {
  const date = new Date(time);
  const isToday = date.toDateString() === new Date().toDateString();
  return date.toLocaleString([], { dateStyle: isToday ? undefined : "medium", timeStyle: "medium" });
}

const who = (event) => `${capitalise(event.label)} #${event.track}`;
const lasted = (event) => `${Math.round(event.seconds)} s`;

/** The reasons for which a track or a stay ends while the object may still be there. */
const CUT_SHORT_BY = { outage: "an outage", reconfigured: "a reload", handed_over: "a handover", stopped: "a stop", crashed: "a crash" };

/** `state` is what the object was doing if the event was cut short, and `outcome` what it did otherwise. */
function ended(event, state, outcome) {
  const cause = CUT_SHORT_BY[event.reason];
  return cause ? `${who(event)} had been ${state} for ${lasted(event)} before ${cause}` : `${who(event)} ${outcome} after ${lasted(event)}`;
}

/** For each type of event: its name, its icon, its colour class and its sentence. */
export const EVENTS = {
  alert: ["Alert", "⚑", "bad", (e) => `Alert ${e.alert}: ${describe(e.event).sentence}${e.incident ? ` (${pluralise(e.incident.events, "event")})` : ""}`],
  line_crossed: ["Line crossed", "⇄", "line", (e) => `${who(e)} crossed ${e.line} (${e.direction})`],
  zone_entered: ["Zone entered", "↘", "zone", (e) => `${who(e)} entered ${e.zone}`],
  zone_dwell: ["Stayed in a zone", "◷", "zone", (e) => `${who(e)} has been in ${e.zone} for ${lasted(e)}`],
  zone_left: ["Zone left", "↗", "zone", (e) => ended(e, `in ${e.zone}`, `${e.reason === "lost" ? "was lost in" : "left"} ${e.zone}`)],
  zone_speeding: ["Too fast", "»", "warn", (e) => `${who(e)} moved at ${Math.round(e.speed_kmh)} km/h in ${e.zone}`],
  zone_wrong_way: ["Wrong way", "↩", "warn", (e) => `${who(e)} went the wrong way in ${e.zone}`],
  zone_stopped: ["Stopped in a zone", "■", "warn", (e) => `${who(e)} has stood still in ${e.zone} for ${lasted(e)}`],
  camera_health: ["Camera health", "!", "warn", (e) => `Camera is ${e.active ? "" : "no longer "}${spaced(e.condition)}`],
  stream_up: ["Camera up", "↑", "good", (e) => `Camera came up at ${e.width}×${e.height}`],
  stream_down: ["Camera down", "↓", "bad", (e) => `Camera went down: ${e.detail}`],
  track_started: ["Object appeared", "+", "idle", (e) => `${who(e)} appeared`],
  track_ended: ["Object gone", "−", "idle", (e) => ended(e, "in view", "was gone")],
};

export function describe(event) {
  const [, sign, tone, sentence] = EVENTS[event.type] ?? [null, "•", "idle", () => capitalise(spaced(event.type))];
  return { sign, tone, sentence: sentence(event) };
}

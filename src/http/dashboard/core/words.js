// Formats the API's values for display.

import { address } from "./router.js";
import { status } from "./status.js";
import { formatTime } from "./time.js";

export const spaced = (word) => word.replaceAll("_", " ");

export const capitalise = (words) => words.replace(/^./u, (first) => first.toUpperCase());

export const pluralise = (count, noun) => `${count.toLocaleString()} ${noun}${count === 1 ? "" : "s"}`;

export const sum = (items, key) => items.reduce((soFar, item) => soFar + item[key], 0);

export const cameraLink = (name) => address("/camera", { name });

const STATES = {
  down: { words: "Down", tone: "bad" },
  unknown: { words: "No answer", tone: "warn" },
  unowned: { words: "No node", tone: "bad" },
  disabled: { words: "Disabled", tone: "idle" },
};

export function condition({ state, health, idle }) {
  if (status.offline) return { words: "Unknown", tone: "idle" };
  if (state !== "up") return STATES[state] ?? { words: capitalise(spaced(state)), tone: "idle" };
  if (health.length > 0) return { words: capitalise(health.map(spaced).join(", ")), tone: "warn" };
  return { words: idle ? "Idle" : "Live", tone: "good" };
}

/** Why a camera is not up, in one sentence, if that is known. */
export function problemOf({ state, node, problem }) {
  if (state === "unknown") return `Its node, ${node}, does not answer.`;
  if (state === "unowned") return "No node of the fleet has taken this camera.";
  return state === "disabled" ? "It is turned off in its settings." : problem;
}

export function nextAttempt({ next_attempt: next, cause }) {
  if (next) return `Next attempt at ${formatTime(next)}`;
  return cause && (cause === "config" ? "Waiting for a change of its settings" : "Trying again now");
}

/** An object's attributes, each as "helmet: bare". */
export const attributesOf = ({ attributes }) => Object.entries(attributes ?? {}).map(([name, value]) => `${name}: ${value}`);

const who = (event) => `${capitalise(event.label)} #${event.track}`;
const lasted = (event) => `${Math.round(event.seconds)} s`;

/** The reasons for which a track or a stay ends while the object may still be there. */
const CUT_SHORT_BY = { outage: "an outage", reconfigured: "a change of settings", rebalanced: "a move to another GPU", handed_over: "a handover", stopped: "a stop", crashed: "a crash" };

/** `state` is what the object was doing if the event was cut short, and `outcome` what it did otherwise. */
function ended(event, state, outcome) {
  const cause = CUT_SHORT_BY[event.reason];
  return cause ? `${who(event)} had been ${state} for ${lasted(event)} before ${cause}` : `${who(event)} ${outcome} after ${lasted(event)}`;
}

/** The causes of `stream_down` that are no outage. */
const PLANNED = {
  handed_over: "Camera was handed over to another node",
  stopped: "Camera was stopped",
  reconfigured: "Camera restarted with new settings",
  rebalanced: "Camera moved to another GPU",
};

/** Other causes are named by their own word. An event's `detail` may quote GStreamer. */
const OUTAGES = {
  unreachable: "it cannot be reached",
  silent: "it sends no video",
  closed: "it closed the connection",
  rejected: "it rejected the request",
  unauthorized: "it refused the login",
  untrusted: "its certificate is not trusted",
  bad_file: "its file cannot be read",
  config: "its settings have an error",
};

/** For each type of event: its name, its icon, its colour class and its sentence. */
export const EVENTS = {
  alert: ["Alert", "alerts", "bad", (e) => `Alert ${e.alert}: ${describe(e.event).sentence}${e.incident ? ` (${pluralise(e.incident.events, "event")})` : ""}`],
  line_crossed: ["Line crossed", "lines", "line", (e) => `${who(e)} crossed ${e.line} (${e.direction})`],
  zone_entered: ["Zone entered", "zones", "zone", (e) => `${who(e)} entered ${e.zone}`],
  zone_dwell: ["Stayed in a zone", "zones", "zone", (e) => `${who(e)} has been in ${e.zone} for ${lasted(e)}`],
  zone_left: ["Zone left", "zones", "zone", (e) => ended(e, `in ${e.zone}`, `${e.reason === "lost" ? "was lost in" : "left"} ${e.zone}`)],
  zone_speeding: ["Too fast", "warning", "warn", (e) => `${who(e)} moved at ${Math.round(e.speed_kmh)} km/h in ${e.zone}`],
  zone_wrong_way: ["Wrong way", "warning", "warn", (e) => `${who(e)} went the wrong way in ${e.zone}`],
  zone_stopped: ["Stopped in a zone", "warning", "warn", (e) => `${who(e)} has stood still in ${e.zone} for ${lasted(e)}`],
  camera_health: ["Camera health", "warning", "warn", (e) => `Camera is ${e.active ? "" : "no longer "}${spaced(e.condition)}`],
  stream_up: ["Camera up", "up", "good", (e) => `Camera came up at ${e.width}×${e.height}${e.node ? ` on ${e.node}` : ""}`],
  stream_down: ["Camera down", "down", "bad", (e) => `Camera went down: ${OUTAGES[e.cause] ?? spaced(e.cause)}`],
  track_started: ["Object appeared", "track", "idle", (e) => `${who(e)} appeared`],
  track_updated: ["Object classified", "track", "idle", (e) => `${who(e)} was classified`],
  track_ended: ["Object gone", "track", "idle", (e) => ended(e, "in view", "was gone")],
};

export function describe(event) {
  if (event.type === "stream_down" && PLANNED[event.cause]) return { sign: "moved", tone: "idle", sentence: PLANNED[event.cause] };
  const [, sign, tone, sentence] = EVENTS[event.type] ?? [null, "events", "idle", () => capitalise(spaced(event.type))];
  return { sign, tone, sentence: sentence(event) };
}

// What every page knows about the daemon, kept up to date by polling.

import { EVERYWHERE, getJson, repeat, sinceLastAnswer } from "./api.js";

const REFRESH_MS = 1000;
/** What rarely changes is fetched this many times less often than the streams. */
const SLOW_FACTOR = 3;
/** A long list of streams is fetched less often. */
const REFRESH_MS_PER_STREAM = 3;
/** A frozen daemon keeps its connections open, so only silence shows it. */
const SILENCE_MS = 3000;
/** A camera that no node reports on has only a name and a state. */
const BLANK_STREAM = { source: "", fps: 0, objects: null, health: [], lines: [], zones: [], ignore: [], masks: [] };

export const byName = new Intl.Collator(undefined, { numeric: true }).compare;

export const status = {
  /** Why the rest is out of date, or null. */
  offline: null,
  session: null,
  /** Null until the first answer. Disabled cameras are included, and "cam-2" comes before "cam-10". */
  streams: null,
  /** The nodes that did not report on their cameras. */
  missing: [],
  fleet: null,
  reload: null,
  config: null,
  search: null,
  choices: null,
};

export const may = (right) => status.session?.rights.includes(right) ?? false;

export const streamNamed = (name) => status.streams?.find((stream) => stream.name === name);

let changed = () => {};
let running = null;
const failures = { session: null, streams: null };

function setFailure(poll, reason) {
  failures[poll] = reason;
  status.offline = failures.session ?? failures.streams;
  changed();
}

const reasonOf = (error) => (error.status ? error.message : "no connection");

let requests = 0;
/** For each route, the answer to the latest of its requests that have been answered. */
const answers = new Map();

/** A slow poll from before a change or a sign-in must not replace the answer from after it. */
async function getNewest(route, query) {
  const number = (requests += 1);
  const answer = await getJson(`/api/v1/${route}`, query);
  if (number > (answers.get(route)?.number ?? 0)) answers.set(route, { number, answer });
  return answers.get(route).answer;
}

async function refreshSession() {
  const asked = performance.now();
  // This request may only be waiting for the user, or for a free connection.
  const isSilent = () => Math.min(performance.now() - asked, sinceLastAnswer()) > SILENCE_MS && !document.querySelector("dialog.login");
  const silence = setInterval(() => !failures.session && isSilent() && setFailure("session", "timeout"), SILENCE_MS / 10);
  const failure = await getNewest("session").then((session) => {
    status.session = session;
    return null;
  }, reasonOf);
  clearInterval(silence);
  const hasRecovered = failures.session && !failure;
  // Until the streams are fetched again, their states are those from before the silence.
  if (hasRecovered) await refreshStreams();
  setFailure("session", failure);
}

function listStreams() {
  if (!running) return;
  const disabled = (status.config?.streams ?? []).filter(({ enabled, defined_by: source }) => !enabled && source !== "none").map(({ name }) => ({ name, state: "disabled" }));
  const all = new Map([...disabled, ...running].map((stream) => [stream.name, { ...BLANK_STREAM, ...stream }]));
  status.streams = [...all.values()].sort((a, b) => byName(a.name, b.name));
}

async function refreshStreams() {
  try {
    ({ streams: running, missing: status.missing } = await getNewest("streams", EVERYWHERE));
  } catch (error) {
    return setFailure("streams", reasonOf(error));
  }
  listStreams();
  setFailure("streams", null);
}

async function refreshRest() {
  const routes = { fleet: "fleet", reload: "reload", ...(may("pictures") && { config: "config", search: "search/status", choices: "choices" }) };
  for (const [key, route] of Object.entries(routes)) {
    // The other polls report a daemon that does not answer.
    status[key] = await getNewest(route).catch(() => status[key]);
  }
  listStreams();
  changed();
}

/** A form is built once, so it waits for what it offers. */
export async function loadChoices() {
  await Promise.all([status.streams ?? refreshStreams(), status.choices ?? refreshRest()]);
}

/** Fetches everything at once, as after a change. */
export async function refreshStatus() {
  await refreshSession();
  await Promise.all([refreshStreams(), refreshRest()]);
}

export async function watchStatus(listener) {
  changed = listener;
  const forever = new AbortController().signal;
  await refreshSession();
  repeat(forever, refreshSession, () => REFRESH_MS);
  const delay = () => Math.max(REFRESH_MS, REFRESH_MS_PER_STREAM * (running?.length ?? 0));
  repeat(forever, refreshStreams, delay);
  repeat(forever, refreshRest, () => SLOW_FACTOR * delay());
}

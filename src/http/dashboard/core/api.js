// Requests to sightd. Addresses are relative, so a proxy may serve the page under any path.

import { blobAddress, make } from "./dom.js";
import { authorization, forgetToken, signIn, storedToken } from "./login.js";
import { withQuery } from "./router.js";

/** A browser opens six connections to a host. This leaves two for the status and the lists. */
const SHARED_CONNECTIONS = 4;
/** A connection can go dead without closing. */
const TIMEOUT_MS = 20_000;
/** For a clip on a slow link, or a change that has to download a model. */
export const LONG_TIMEOUT_MS = 600_000;

/** Every node of a fleet, or else this server. */
export const EVERYWHERE = { scope: "fleet" };

let lastAnswer = 0;

/** How long ago sightd last answered any request, in ms. */
export const sinceLastAnswer = () => performance.now() - lastAnswer;

async function refusal(response) {
  const isJson = response.headers.get("Content-Type")?.startsWith("application/json");
  const body = isJson ? await response.json() : { error: (await response.text()).trim() };
  return Object.assign(new Error(body.error || `status ${response.status}`), { status: response.status, errors: body.errors ?? [] });
}

/** A refusal is thrown with its `status`, and the `errors` of single fields. */
export async function request(path, { query, signal, method = "GET", headers, json, timeoutMs = TIMEOUT_MS } = {}) {
  const type = json && { "Content-Type": "application/json" };
  for (;;) {
    const token = storedToken();
    const response = await fetch(withQuery(`.${path}`, query), {
      method,
      body: JSON.stringify(json),
      headers: { ...headers, ...type, ...authorization(token) },
      signal: AbortSignal.any([signal, AbortSignal.timeout(timeoutMs)].filter(Boolean)),
    });
    lastAnswer = performance.now();
    if (response.ok) return response;
    if (response.status !== 401 || method !== "GET") throw await refusal(response);
    if (token !== storedToken()) continue;
    if (token) forgetToken();
    else await signIn();
  }
}

export const getJson = async (path, query, signal) => (await request(path, { query, signal })).json();

/** Pictures and files are fetched and not linked, since a link cannot carry the token. */
export const getBlob = async (path, query, signal) => (await request(path, { query, signal, timeoutMs: LONG_TIMEOUT_MS })).blob();

export async function saveFile(path, query, download, signal) {
  make("a", { href: blobAddress(await getBlob(path, query, signal), signal), download }).click();
}

export const streamPath = (name) => `/api/v1/streams/${encodeURIComponent(name)}`;

let busy = 0;
const waiting = [];

/** Runs `work` when one of the shared connections is free, first come first served. */
export async function withConnection(work) {
  if (busy < SHARED_CONNECTIONS) busy += 1;
  else await new Promise((resume) => waiting.push(resume));
  try {
    return await work();
  } finally {
    if (waiting.length > 0) waiting.shift()();
    else busy -= 1;
  }
}

const sleep = (ms) => new Promise((wake) => setTimeout(wake, ms));

/** Repeats `step` while the tab is visible. `delay` turns its result and its duration into the next pause, in ms. */
export async function repeat(signal, step, delay) {
  while (!signal.aborted) {
    if (document.hidden) {
      await new Promise((wake) => document.addEventListener("visibilitychange", wake, { once: true }));
    } else {
      const start = performance.now();
      await sleep(delay(await step(), performance.now() - start));
    }
  }
}

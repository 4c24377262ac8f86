// Requests to sightd. Addresses are relative, so a proxy may serve the page under any path.

import { askForToken } from "./login.js";

/** A browser opens six connections to a host. This leaves two for the live image and the lists. */
const SHARED_CONNECTIONS = 4;
/** A connection can go dead without closing. */
const TIMEOUT_MS = 20_000;

export async function request(path, parameters, signal, timeoutMs = TIMEOUT_MS) {
  const given = Object.entries(parameters).filter(([, value]) => value);
  const address = `.${path}?${new URLSearchParams(given)}`;
  for (;;) {
    const token = sessionStorage.getItem("token");
    const headers = token ? { Authorization: `Bearer ${token}` } : {};
    const response = await fetch(address, { headers, signal: AbortSignal.any([signal, AbortSignal.timeout(timeoutMs)]) });
    if (response.ok) return response;
    const reason = (await response.text()).trim();
    if (response.status !== 401) throw new Error(reason || `status ${response.status}`);
    if (token === sessionStorage.getItem("token")) sessionStorage.setItem("token", await askForToken(token !== null));
  }
}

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

/** Repeats `step` while the tab is visible. `delay` turns its result into the next pause, in ms. */
export async function repeat(signal, step, delay) {
  while (!signal.aborted) {
    if (document.hidden) {
      await new Promise((wake) => document.addEventListener("visibilitychange", wake, { once: true }));
    } else {
      await sleep(delay(await step()));
    }
  }
}

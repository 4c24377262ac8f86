// Shows the page that the address names, and keeps it supplied with the streams' status.

import { repeat, request } from "./api.js";
import { cameraPage } from "./camera.js";
import { eventsPage } from "./events.js";
import { wallPage } from "./wall.js";

const REFRESH_MS = 1000;

const forever = new AbortController().signal;
const byId = (id) => document.getElementById(id);
let [streams, page, leaving] = [null, null, null];

function navigate() {
  leaving?.abort();
  leaving = new AbortController();
  const [path, query] = location.hash.split("?");
  const camera = new URLSearchParams(query).get("name");
  const isEvents = path === "#/events";
  if (isEvents) page = eventsPage(leaving.signal, camera);
  else if (path === "#/camera" && camera) page = cameraPage(leaving.signal, camera);
  else page = wallPage(leaving.signal);
  document.title = `${page.title} · sightd`;
  byId("to-cameras").ariaCurrent = isEvents ? null : "page";
  byId("to-events").ariaCurrent = isEvents ? "page" : null;
  document.querySelector("main").replaceChildren(page.element);
  if (streams) page.update(streams);
}

function showLink(error) {
  byId("link").textContent = error ? "Offline" : "Connected";
  byId("link").className = `badge ${error ? "bad" : "good"}`;
  byId("trouble").hidden = !error;
  byId("trouble").textContent = error ? `sightd does not answer (${error.message}). What you see is out of date; trying again.` : "";
  document.body.classList.toggle("stale", Boolean(error));
}

async function refresh() {
  try {
    streams = await (await request("/api/v1/streams", {}, forever)).json();
  } catch (error) {
    return showLink(error);
  }
  showLink(null);
  page.update(streams);
}

addEventListener("hashchange", navigate);
navigate();
repeat(forever, refresh, () => REFRESH_MS);

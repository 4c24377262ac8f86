// Routes the URL to a page, and polls the status of the streams and the fleet for it.

import { repeat, request } from "./api.js";
import { cameraPage } from "./camera.js";
import { countsPage } from "./counts.js";
import { eventsPage } from "./events.js";
import { fleetPage } from "./fleet.js";
import { wallPage } from "./wall.js";

const REFRESH_MS = 1000;

const forever = new AbortController().signal;
const byId = (id) => document.getElementById(id);
let [streams, fleet, page, leaving] = [null, null, null, null];

function navigate() {
  leaving?.abort();
  leaving = new AbortController();
  const [path, query] = location.hash.split("?");
  const camera = new URLSearchParams(query).get("name");
  const section = { "#/events": "events", "#/counts": "counts", "#/fleet": "fleet" }[path] ?? "cameras";
  if (section === "events") page = eventsPage(leaving.signal, camera);
  else if (section === "counts") page = countsPage(leaving.signal, camera);
  else if (section === "fleet") page = fleetPage(leaving.signal);
  else if (path === "#/camera" && camera) page = cameraPage(leaving.signal, camera);
  else page = wallPage(leaving.signal);
  document.title = `${page.title} · sightd`;
  for (const link of document.querySelectorAll(".bar nav a")) link.ariaCurrent = link.id === `to-${section}` ? "page" : null;
  document.querySelector("main").replaceChildren(page.element);
  if (streams) page.update(streams, fleet);
}

function showConnection(error) {
  byId("link").textContent = error ? "Offline" : "Connected";
  byId("link").className = `badge ${error ? "bad" : "good"}`;
  byId("trouble").hidden = !error;
  byId("trouble").textContent = error ? `sightd does not answer (${error.message}). What you see is out of date; trying again.` : "";
  document.body.classList.toggle("stale", Boolean(error));
}

async function refresh() {
  try {
    const ask = async (path) => (await request(path, {}, forever)).json();
    [streams, fleet] = [await ask("/api/v1/streams"), await ask("/api/v1/fleet")];
  } catch (error) {
    return showConnection(error);
  }
  showConnection(null);
  byId("to-fleet").hidden = !fleet;
  page.update(streams, fleet);
}

addEventListener("hashchange", navigate);
navigate();
repeat(forever, refresh, () => REFRESH_MS);

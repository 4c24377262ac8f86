// Stored events: a list that refreshes itself, and the search page.

import { repeat, request } from "./api.js";
import { arrange, button, field, fill, make, notice, text, whileVisible } from "./dom.js";
import { loadThumbnail, showEvidence } from "./evidence.js";
import { EVENTS, cameraLink, describe, formatTime } from "./words.js";

const REFRESH_MS = 2000;
const PAGE_SIZE = 50;

/** The default filter leaves out the starts and ends of tracks, which would bury the other events. */
export const DEFAULT_TYPES = Object.keys(EVENTS).filter((type) => !type.startsWith("track_")).join();

function newRow(event, watch) {
  const { sign, tone, sentence } = describe(event);
  const hasEvidence = event.snapshot || event.clip;
  const properties = hasEvidence ? { onclick: () => showEvidence(event), ariaLabel: `Show the evidence: ${sentence}` } : {};
  const thumbnail = make(`${hasEvidence ? "button" : "div"}.thumbnail.${tone}`, properties, sign);
  if (event.snapshot) {
    const canvas = thumbnail.appendChild(make("canvas"));
    watch(canvas, (signal) => loadThumbnail(canvas, event.crop ?? event.snapshot, signal));
  }
  if (event.clip) thumbnail.append(make("span.play"));
  const time = make("time", { dateTime: event.time, title: event.time }, formatTime(event.time));
  const where = make("a", { href: cameraLink(event.stream) }, event.stream);
  return make("li", {}, thumbnail, make("p", { title: sentence }, sentence), make("div.quiet", {}, where, time));
}

/** `onPage` is told the cursor of the next page, if there is one. */
export function eventList(signal, query, onPage = () => {}) {
  const [list, remark, watch] = [make("ol.events"), make("div"), whileVisible(signal)];
  let rows = new Map();

  function show({ events, next }) {
    // Evidence is saved, and an incident grows, after its event, so both are part of the row's key.
    const keyed = events.map((event) => [[event.id, event.snapshot, event.clip, event.incident?.events].join(), event]);
    rows = new Map(keyed.map(([key, event]) => [key, rows.get(key) ?? newRow(event, watch)]));
    arrange(list, [...rows.values()]);
    fill(remark, events.length === 0 && notice("No events", text("p", "Lines, zones and changes in a camera's state make events.")));
    onPage(next);
  }

  async function refresh() {
    try {
      show(await (await request("/api/v1/events", query, signal)).json());
    } catch (error) {
      fill(remark, notice("Events could not be loaded", text("p.error", error.message)));
    }
  }

  repeat(signal, refresh, () => REFRESH_MS);
  return { element: make("div", {}, remark, list) };
}

export function eventsPage(signal, camera) {
  const cameras = make("datalist", { id: "cameras" });
  const stream = make("input", { type: "search", placeholder: "All cameras", value: camera ?? "" });
  stream.setAttribute("list", cameras.id);
  const each = Object.entries(EVENTS).map(([type, [name]]) => new Option(name, type));
  const types = make("select", {}, new Option("Rules and cameras", DEFAULT_TYPES), new Option("Everything", ""), ...each);
  const label = make("input", { type: "search", placeholder: "Any, or such as person" });
  const rule = make("input", { type: "search", placeholder: "Any line or zone" });
  const [since, until] = [0, 1].map(() => make("input", { type: "datetime-local", max: "9999-01-01T00:00" }));
  const results = make("div.panel.results");
  let [cursors, next, searching] = [[], null, null];

  function search(trail) {
    cursors = trail;
    searching?.abort();
    searching = new AbortController();
    const instant = ({ value }) => value && new Date(value).toISOString();
    const words = { stream: stream.value.trim(), types: types.value, label: label.value.trim(), rule: rule.value.trim() };
    const query = { ...words, since: instant(since), until: instant(until), before: cursors.at(-1), limit: PAGE_SIZE };
    [newer.disabled, older.disabled] = [cursors.length === 0, true];
    const list = eventList(AbortSignal.any([signal, searching.signal]), query, (cursor) => {
      next = cursor;
      older.disabled = !cursor;
    });
    results.replaceChildren(list.element);
  }

  const newer = button("Newer", () => search(cursors.slice(0, -1)));
  const older = button("Older", () => search([...cursors, next]));
  const fields = [field("Camera", stream), field("Type", types), field("Label", label), field("Rule", rule), field("From", since), field("Until", until)];
  const filters = make("div.filters", { oninput: () => search([]) }, ...fields, cameras);
  const head = make("div.head", {}, text("h1", "Events"), make("div.tools", {}, newer, older));
  search([]);
  const update = (streams) => fill(cameras, ...streams.map(({ name }) => new Option(name)));
  return { title: "Events", element: make("div", {}, head, filters, results), update };
}

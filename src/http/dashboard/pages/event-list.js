// A list of stored events that refreshes itself, but never while the user is about to pick a row.

import { EVERYWHERE, getJson, repeat } from "../core/api.js";
import { arrange, button, fill, link, make, notice, text, whileVisible } from "../core/dom.js";
import { icon } from "../core/icons.js";
import { failure, missingNodes } from "../core/notices.js";
import { addressWith } from "../core/router.js";
import { formatTime } from "../core/time.js";
import { EVENTS, attributesOf, cameraLink, describe, pluralise } from "../core/words.js";
import { thumbnail } from "./thumbnail.js";

const REFRESH_MS = 2000;

/** The default filter leaves out the events of tracks, which would bury the others. */
export const DEFAULT_TYPES = Object.keys(EVENTS).filter((type) => !type.startsWith("track_")).join();

function rowContent(event, watch) {
  const { sign, tone, sentence } = describe(event);
  const picture = event.snapshot && thumbnail(event.crop ?? event.snapshot, watch);
  const open = link(sentence, addressWith({ event: event.id }), "a.open");
  // The rest of the address may have changed since the row was made.
  open.onclick = () => void (open.href = addressWith({ event: event.id }));
  return [
    make(`div.thumbnail.${tone}`, {}, icon(sign), picture, event.clip && make("span.play", { role: "img", ariaLabel: "Has a clip" })),
    make("p", { title: sentence }, open, ...attributesOf(event).map((words) => text("span.chip", words))),
    make("div.quiet", {}, link(event.stream, cameraLink(event.stream)), make("time", { dateTime: event.time, title: event.time }, formatTime(event.time))),
  ];
}

/** `query()` gives the API's parameters. `onPage` is told the cursor of the next page, if there is one. */
export function eventList(signal, query, { onPage = () => {}, isFiltered = false } = {}) {
  const whyEmpty = isFiltered ? "No stored event passes these filters." : "Lines, zones and changes in a camera's state make events.";
  const [list, remark, watch] = [make("ol.events"), make("div"), whileVisible(signal)];
  const more = button("", () => {
    showLatest();
    if (isScrolled()) list.scrollIntoView();
  }, "button.primary.fresh");
  more.hidden = true;
  const element = make("div.event-list", {}, remark, make("div.floating", {}, more), list);
  let [rows, latest] = [new Map(), null];

  const isScrolled = () => list.getBoundingClientRect().top < 0;
  const isInUse = () => element.matches(":hover, :focus-within") || isScrolled() || document.querySelector("dialog[open]");

  /** Evidence is saved, and an incident grows, after its event. */
  function updateRow(event) {
    const [row, version] = [rows.get(event.id), [event.snapshot, event.clip, event.incident?.events].join()];
    if (!row || row.dataset.version === version) return;
    row.dataset.version = version;
    const content = rowContent(event, watch);
    if (!row.firstChild) return row.append(...content);
    // The link stays the same element, so that it keeps the focus, and a click in progress.
    row.firstChild.replaceWith(content[0]);
    row.querySelector(".open").textContent = describe(event).sentence;
  }

  function showLatest() {
    rows = new Map(latest.events.map(({ id }) => [id, rows.get(id) ?? make("li")]));
    latest.events.forEach(updateRow);
    arrange(list, [...rows.values()]);
    more.hidden = true;
    onPage(latest.next);
  }

  async function refresh() {
    try {
      latest = await getJson("/api/v1/events", { ...query(), ...EVERYWHERE }, signal);
    } catch (error) {
      // The banner reports a daemon that does not answer, and the rows stay.
      if (!signal.aborted && (error.status || rows.size === 0)) fill(remark, failure("Events could not be loaded", error));
      return;
    }
    const fresh = latest.events.filter(({ id }) => !rows.has(id)).length;
    if (rows.size > 0 && isInUse()) {
      latest.events.forEach(updateRow);
      more.hidden = fresh === 0;
      more.textContent = `Show ${pluralise(fresh, "new event")}`;
    } else {
      showLatest();
    }
    fill(remark, missingNodes(latest.missing, "events"), rows.size === 0 && notice("No events", text("p", whyEmpty)));
  }

  repeat(signal, refresh, () => REFRESH_MS);
  return element;
}

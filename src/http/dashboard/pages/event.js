// One event and its evidence, in a dialog above any page. The address names it as `event`.

import { EVERYWHERE, getBlob, getJson, repeat, saveFile } from "../core/api.js";
import { blobAddress, button, copyButton, fact, fill, latestOnly, link, make, showDialog, text, tools } from "../core/dom.js";
import { address, changeQuery } from "../core/router.js";
import { status } from "../core/status.js";
import { formatTime } from "../core/time.js";
import { attributesOf, cameraLink, capitalise, describe } from "../core/words.js";
import { clipPlayer } from "./clip.js";

const REFRESH_MS = 1500;
const FILES = { snapshot: ["Save picture", "jpg"], crop: ["Save crop", "crop.jpg"], clip: ["Save clip", "mp4"] };

function facts(event) {
  const cause = event.event ?? event;
  return [
    fact("Camera", link(event.stream, cameraLink(event.stream), "a.more")),
    fact("Time", formatTime(event.time)),
    event.node && fact("Node", event.node),
    event.label && fact("Object", `${capitalise(event.label)} · score ${event.score?.toFixed(2)}`),
    event.speed_kmh !== undefined && fact("Speed", `${Math.round(event.speed_kmh)} km/h`),
    attributesOf(event).length > 0 && fact("Attributes", attributesOf(event).join(", ")),
    cause.detail && fact("Technical details", cause.detail),
  ];
}

/** The picture stays until the user asks for the clip. */
function evidence(signal) {
  const [screen, waiting, nextSignal] = [make("div.evidence-screen"), make("span.quiet", { role: "status" }), latestOnly(signal)];
  const tabs = { snapshot: button("Picture", () => choose("snapshot")), clip: button("Clip", () => choose("clip")) };
  let [event, chosen] = [null, null];

  async function choose(medium) {
    chosen = medium;
    for (const [each, tab] of Object.entries(tabs)) tab.ariaPressed = each === medium;
    const until = nextSignal();
    if (!screen.firstChild) screen.append(text("p.quiet", "Loading…"));
    try {
      const picture = async () => make("img", { src: blobAddress(await getBlob(event.snapshot, {}, until), until), alt: "The event's picture" });
      screen.replaceChildren(await (medium === "clip" ? clipPlayer(event, until) : picture()));
    } catch (error) {
      if (!until.aborted) screen.replaceChildren(text("p.error", `It could not be loaded: ${error.message}`));
    }
  }

  function show(latest) {
    event = latest;
    waiting.textContent = event.clip_pending ? "The clip is still being recorded…" : "";
    for (const [medium, tab] of Object.entries(tabs)) tab.hidden = !event[medium];
    const first = Object.keys(tabs).find((medium) => event[medium]);
    if (first && !chosen) choose(first);
  }
  for (const tab of Object.values(tabs)) tab.hidden = true;
  return { screen, switches: tools(...Object.values(tabs), waiting), show };
}

function actions(event, signal, onError) {
  const permalink = new URL(address("/events", { event: event.id }), location.href).href;
  const save = ([medium, [label, extension]]) => event[medium] && button(label, () => saveFile(event[medium], {}, `${event.stream}-${event.id}.${extension}`, signal).catch(onError));
  return [
    copyButton("Copy link", () => permalink),
    event.track_uuid && link("Events of this track", address("/events", { track: event.track_uuid }), "a.button"),
    event.track_uuid && status.search?.enabled && link("More like this", address("/search", { like: event.track_uuid }), "a.button"),
    ...Object.entries(FILES).map(save),
  ];
}

function open(id, leave) {
  const closed = new AbortController();
  const { signal } = closed;
  const [title, list, buttons, problem] = [text("h2", "Loading…"), make("dl.facts"), tools(), make("p.error", { role: "alert" })];
  const media = evidence(signal);
  const heading = make("div.head", {}, title, tools(button("Close", leave)));
  const dialog = showDialog("dialog.evidence", "Event", heading, media.screen, make("div.about", {}, media.switches, problem, list, buttons));
  dialog.onclose = () => signal.aborted || leave();
  dialog.addEventListener("click", ({ target }) => target === dialog && leave());
  const showError = (error) => (problem.textContent = capitalise(error.message));
  let offered = null;

  async function refresh() {
    try {
      const event = await getJson(`/api/v1/events/${encodeURIComponent(id)}`, EVERYWHERE, signal);
      if (title.textContent !== describe(event).sentence) problem.textContent = "";
      title.textContent = describe(event).sentence;
      media.show(event);
      fill(list, ...facts(event));
      const offer = [event.snapshot, event.crop, event.clip, status.search?.enabled].join();
      if (offer !== offered) fill(buttons, ...actions(event, signal, showError));
      offered = offer;
    } catch (error) {
      if (offered !== null) return;
      const isUnknown = [400, 404].includes(error.status);
      title.textContent = isUnknown ? "No such event" : "The event could not be loaded";
      showError(isUnknown ? new Error("It may have expired, or its link may be incomplete.") : error);
    }
  }
  repeat(signal, refresh, () => REFRESH_MS);
  return () => {
    closed.abort();
    dialog.close();
  };
}

let shown = null;

/** Shows the event with this `id`, or none. If it `wasOpenedHere`, the page behind it is one step back. */
export function showEvent(id, wasOpenedHere) {
  if (id === shown?.id) return;
  shown?.close();
  const leave = () => (wasOpenedHere ? history.back() : changeQuery({ event: null }, { replace: true }));
  shown = id ? { id, close: open(id, leave) } : null;
}

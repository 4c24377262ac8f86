// One camera, live, with today's counts and its latest events.

import { button, callout, fact, fill, link, make, notice, panel, prose, text, tools } from "../core/dom.js";
import { missingNodes } from "../core/notices.js";
import { address, changeQuery } from "../core/router.js";
import { may, status, streamNamed } from "../core/status.js";
import { formatTime } from "../core/time.js";
import { attributesOf, capitalise, nextAttempt, problemOf } from "../core/words.js";
import { cameraHead, liveViewer } from "../live/camera-head.js";
import { tally, watchToday } from "../live/today.js";
import { DEFAULT_TYPES, eventList } from "./event-list.js";

const SWITCHES = { boxes: "Boxes", trails: "Trails", rules: "Lines and zones", flow: "Flow", mask: "Motion mask", corners: "Corners" };
const DEFAULT_LAYERS = "boxes,trails,rules";

function layerSwitches(viewer) {
  const toggles = Object.entries(SWITCHES).map(([layer, label]) => {
    const toggle = button(label, () => {
      const layers = Object.keys(SWITCHES).filter((each) => (each === layer) !== Boolean(viewer.layers[each]));
      changeQuery({ layers: layers.join() || "none" }, { replace: true });
    });
    if (layer === "flow") toggle.prepend(make("span.wheel", { ariaHidden: true, title: "Hue is direction, and brightness speed" }));
    return [layer, toggle];
  });
  function show(layers) {
    for (const [layer, toggle] of toggles) toggle.ariaPressed = viewer.layers[layer] = layers.split(",").includes(layer);
    viewer.paint();
  }
  return { element: tools(...toggles.map(([, toggle]) => toggle)), show };
}

/** What is wrong with a camera or its main stream, what to do, and when sightd tries again. */
function outage(connection, title) {
  const { name, state, source, advice, detail } = connection;
  const problem = state !== "up" && problemOf(connection);
  if (!problem) return [];
  return [
    prose(`${title}${problem}`, "strong"),
    advice && prose(advice),
    source && text("p.quiet", [source, nextAttempt(connection)].filter(Boolean).join(" · ")),
    detail && make("details", {}, text("summary", "Technical details"), text("pre", detail)),
    name && may("write") && ["down", "disabled"].includes(state) && link("Open its settings", address("/camera/settings", { name }), "a.more"),
  ];
}

function facts(stream) {
  return [
    stream.source && fact("Address", stream.source),
    stream.node && fact("Node", link(stream.node, address("/", { node: stream.node }), "a.more")),
    stream.width && fact("Picture", [`${stream.width}×${stream.height}`, stream.decoder, "gpu" in stream && `GPU ${stream.gpu}`].filter(Boolean).join(" · ")),
    stream.state === "up" && fact("Frame rate", `${stream.fps.toFixed(1)} fps · ${stream.dropped.toLocaleString()} dropped`),
    stream.idle_frames > 0 && fact("Skipped while idle", stream.idle_frames.toLocaleString()),
    stream.since && fact(stream.state === "up" ? "Up since" : "Since", formatTime(stream.since)),
    fact("Objects in view", String(stream.objects ?? "Unknown")),
    ...stream.zones.map(({ name, occupancy }) => fact(name, occupancy === null ? "Occupancy unknown" : `${occupancy} inside`, "zone")),
  ];
}

function todayFacts({ name, lines, zones }, rows) {
  if (lines.length + zones.length === 0) return [may("pictures") ? link("Draw a line or a zone to count", address("/camera/rules", { name }), "a.more") : text("p.quiet", "No lines or zones.")];
  const row = (kind) => (rule) => fact(rule.name, rows ? tally(rows, kind, rule.name) : "…", kind);
  return [...lines.map(row("line")), ...zones.map(row("zone"))];
}

/** A small picture has no room for attributes, and a screen reader cannot read them there. */
function classified(objects) {
  return objects.filter((object) => attributesOf(object).length > 0).map((object) => fact(`${capitalise(object.label)} #${object.track}`, attributesOf(object).join(", ")));
}

export function cameraPage(signal, { name = "" }) {
  const [heading, viewer] = [cameraHead(name), liveViewer(signal, {})];
  const switches = layerSwitches(viewer);
  const events = eventList(signal, () => ({ stream: name, types: DEFAULT_TYPES, limit: 5 }));
  const [now, today, missing] = [make("dl.facts"), make("dl.facts.today"), make("div")];
  const outages = [callout("bad"), callout("warn")];
  const aside = make(
    "aside",
    {},
    panel("Today", missing, today, link("Counts over time", address("/counts", { stream: name }), "a.more")),
    panel("Now", now),
    panel("Recent events", events, link("All events of this camera", address("/events", { stream: name }), "a.more")),
  );
  const screen = make("div.stage", {}, viewer.element, may("pictures") && switches.element);
  const body = make("div.camera", {}, make("div.stage", {}, ...outages, screen), aside);
  const unknown = notice("No such camera", text("p", "sightd has no camera of this name."));
  body.hidden = unknown.hidden = true;
  let rows = null;

  function update() {
    const stream = streamNamed(name);
    [body.hidden, unknown.hidden] = [!stream, Boolean(stream)];
    heading.update();
    if (!stream) return;
    viewer.update(stream);
    screen.hidden = stream.state !== "up" && Boolean(problemOf(stream)) && !stream.width;
    outages[0].className = `callout ${stream.state === "disabled" ? "idle" : "bad"}`;
    fill(outages[0], ...outage(stream, ""));
    fill(outages[1], ...(stream.evidence ? outage(stream.evidence, "Main stream: ") : []));
    fill(now, ...facts(stream), ...classified(viewer.objects));
    fill(today, ...todayFacts(stream, rows));
  }

  watchToday(signal, name, (latest, missed) => {
    rows = latest.get(name) ?? [];
    fill(missing, missingNodes(missed, "counts"));
    if (status.streams) update();
  });
  const show = ({ layers }) => switches.show(layers ?? DEFAULT_LAYERS);
  return { title: name, element: make("div", {}, heading.element, body, unknown), update, show };
}

// One camera, live, with its counts, its events and the editor.

import { repeat } from "./api.js";
import { badge, button, fill, make, notice, panel, text } from "./dom.js";
import { newEditor } from "./editor.js";
import { DEFAULT_TYPES, eventList } from "./events.js";
import { Viewer } from "./viewer.js";
import { condition, formatTime } from "./words.js";

const RETRY_MS = 200;
const SWITCHES = { boxes: "Boxes", trails: "Trails", rules: "Lines and zones", flow: "Flow", mask: "Motion mask", corners: "Corners" };

/** Kept across pages, so that the next camera shows the same layers. */
const layers = { boxes: true, trails: true, rules: true, flow: false, mask: false, corners: false };

function switches(viewer) {
  return Object.entries(SWITCHES).map(([layer, label]) => {
    const toggle = button(label, () => {
      layers[layer] = !layers[layer];
      toggle.ariaPressed = layers[layer];
      viewer.paint();
    });
    toggle.ariaPressed = layers[layer];
    if (layer === "flow") toggle.prepend(make("span.wheel", { ariaHidden: true, title: "Hue is direction, and brightness speed" }));
    return toggle;
  });
}

const row = (label, value, tone = "plain") => make("div", {}, text(`dt.${tone}`, label), text("dd", value));

function facts(stream) {
  return [
    row("Frame rate", `${stream.fps.toFixed(1)} fps`),
    stream.width && row("Picture", [`${stream.width}×${stream.height}`, stream.decoder, "gpu" in stream && `GPU ${stream.gpu}`].filter(Boolean).join(" · ")),
    row("Frames", `${stream.frames.toLocaleString()} · ${stream.dropped.toLocaleString()} dropped`),
    stream.idle_frames > 0 && row("Skipped while idle", stream.idle_frames.toLocaleString()),
    row(stream.state === "up" ? "Up since" : "Since", formatTime(stream.since)),
    row("Objects in view", stream.objects ?? "Unknown"),
    ...stream.lines.map((line) => row(line.name, `${line.in} in · ${line.out} out`, "line")),
    ...stream.zones.map((zone) => row(zone.name, `${zone.occupancy === null ? "Occupancy unknown" : `${zone.occupancy} inside`} · ${zone.entries} entered`, "zone")),
  ];
}

export function cameraPage(signal, name) {
  const viewer = new Viewer(layers, { wake: true });
  const editor = newEditor(viewer, name);
  const events = eventList(signal, { stream: name, types: DEFAULT_TYPES, limit: 5 });
  const [state, list] = [make("span"), make("dl.facts")];
  const all = make("a.more", { href: `#/events?${new URLSearchParams({ name })}` }, "All events of this camera");
  const counts = make("a.more", { href: `#/counts?${new URLSearchParams({ name })}` }, "Counts over time");
  const body = make(
    "div.camera",
    {},
    make("div.stage", {}, viewer.element, make("div.tools", {}, ...switches(viewer))),
    make("aside", {}, editor.element, panel("Now", list, counts), panel("Recent events", events.element, all)),
  );
  const missing = notice("No such camera", text("p", "This server runs no stream of this name."));
  const head = make("div.head", {}, make("a.back", { href: "#/" }, "Cameras"), text("h1", name), state, editor.tools);
  const element = make("div", {}, head);

  repeat(signal, () => viewer.advance(signal), (wasShown) => (wasShown ? 0 : RETRY_MS));
  addEventListener("resize", () => viewer.paint(), { signal });

  function update(streams) {
    const stream = streams.find((each) => each.name === name);
    if (element.lastChild !== (stream ? body : missing)) element.replaceChildren(head, stream ? body : missing);
    editor.tools.hidden = state.hidden = !stream;
    viewer.update(stream ?? { name, state: "down" });
    if (!stream) return;
    editor.update(stream);
    fill(state, badge(condition(stream)));
    fill(list, ...facts(stream));
  }
  return { title: name, element, update };
}

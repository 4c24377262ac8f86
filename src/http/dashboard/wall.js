// The grid of all cameras. Only the visible tiles request images.

import { withConnection, repeat } from "./api.js";
import { arrange, badge, button, fill, make, notice, text, total, whileVisible } from "./dom.js";
import { Viewer } from "./viewer.js";
import { cameraLink, condition, pluralise } from "./words.js";

/** Up to this many cameras get large tiles, and a shorter delay between images. */
const FEW_CAMERAS = 6;
const DELAY_MS = { few: 100, many: 500 };
const EXAMPLE = '[streams.gate]\nurl = "rtsp://camera.example/main"';

/** Kept across pages, so that coming back from a camera restores the filter. */
const chosen = { search: "", troubled: false };

const sum = (items, key) => items.reduce((soFar, item) => soFar + item[key], 0);
const isTroubled = (stream) => condition(stream).tone !== "good";

function counts({ state, idle, fps, objects, lines, zones }) {
  if (state !== "up") return [text("span", "No frames")];
  const isKnown = zones.every(({ occupancy }) => occupancy !== null);
  return [
    text("span", idle ? "Keyframes only" : `${fps.toFixed(1)} fps`),
    text("span", objects === null ? "Objects unknown" : pluralise(objects, "object")),
    lines.length > 0 && text("span.line", `${sum(lines, "in")} in · ${sum(lines, "out")} out`),
    zones.length > 0 && text("span.zone", isKnown ? `${sum(zones, "occupancy")} in zones` : "Occupancy unknown"),
  ];
}

function newTile(name, watch, delay) {
  const viewer = new Viewer({ boxes: true, rules: true });
  const [heading, figures] = [make("div.heading"), make("div.figures")];
  const element = make("a.tile", { href: cameraLink(name) }, viewer.element, heading, figures);
  watch(element, (signal) => repeat(signal, () => withConnection(() => viewer.advance(signal)), delay));
  const update = (stream) => {
    viewer.update(stream);
    fill(heading, text("h2", name), badge(condition(stream)));
    fill(figures, ...counts(stream));
    return element;
  };
  return { update };
}

function totals(streams) {
  const troubled = streams.filter(isTroubled).length;
  const counting = streams.filter(({ objects }) => objects !== null);
  return [
    total("Cameras up", `${streams.filter(({ state }) => state === "up").length} of ${streams.length}`),
    total("Need attention", troubled, troubled > 0 ? "warn" : "plain"),
    total("Frames a second", Math.round(sum(streams, "fps")).toLocaleString()),
    total("Objects in view", counting.length > 0 ? sum(counting, "objects").toLocaleString() : "Unknown"),
  ];
}

function emptyNotice(streams, fleet) {
  if (streams.length > 0) return notice("No camera matches", text("p", "Try another search, or show all cameras."));
  if (fleet?.listed > 0) return notice("No cameras on this node", make("a.more", { href: "#/fleet" }, "See who has them"));
  return notice("No cameras yet", text("p", "Once sightd has started, its cameras appear here. To add one, put this in the config and reload."), text("pre", EXAMPLE));
}

export function wallPage(signal) {
  const [summary, grid, empty] = [make("div.totals"), make("div.wall"), make("div")];
  const [watch, tiles] = [whileVisible(signal), new Map()];
  let [latest, latestFleet] = [[], null];
  const delay = () => (latest.length <= FEW_CAMERAS ? DELAY_MS.few : DELAY_MS.many);

  function update(streams, fleet) {
    [latest, latestFleet] = [streams, fleet];
    const matches = ({ name, source }) => `${name} ${source}`.toLowerCase().includes(chosen.search.trim().toLowerCase());
    const shown = streams.filter((stream) => matches(stream) && (!chosen.troubled || isTroubled(stream)));
    for (const { name } of shown) if (!tiles.has(name)) tiles.set(name, newTile(name, watch, delay));
    grid.classList.toggle("few", streams.length <= FEW_CAMERAS);
    arrange(grid, shown.map((stream) => tiles.get(stream.name).update(stream)));
    fill(summary, ...totals(streams));
    fill(empty, shown.length === 0 && emptyNotice(streams, fleet));
    troubled.ariaPressed = chosen.troubled;
  }

  const choose = (change) => {
    Object.assign(chosen, change);
    update(latest, latestFleet);
  };
  const search = make("input", { type: "search", placeholder: "Search cameras", ariaLabel: "Search cameras", value: chosen.search });
  search.oninput = () => choose({ search: search.value });
  const troubled = button("Need attention", () => choose({ troubled: !chosen.troubled }));
  const head = make("div.head", {}, text("h1", "Cameras"), make("div.tools", {}, search, troubled));
  return { title: "Cameras", element: make("div", {}, head, summary, grid, empty), update };
}

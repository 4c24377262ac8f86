// All cameras, as a grid of pictures or as a list. A tile has a picture and figures only while it is
// in view, so that a thousand cameras cost little more than a screenful.

import { repeat, withConnection } from "../core/api.js";
import { arrange, badge, fill, head, link, make, notice, text, total, whileVisible } from "../core/dom.js";
import { filterBar, selectFilter, textFilter } from "../core/filters.js";
import { icon } from "../core/icons.js";
import { missingNodes } from "../core/notices.js";
import { may, status } from "../core/status.js";
import { cameraLink, condition, pluralise, problemOf, sum } from "../core/words.js";
import { tally, watchToday } from "../live/today.js";
import { Viewer } from "../live/viewer.js";

/** Up to this many cameras get large tiles, and a shorter delay between images. */
const FEW_CAMERAS = 6;
const DELAY_MS = { few: 100, many: 500 };

const isTroubled = ({ state, health }) => (state === "up" ? health.length > 0 : state !== "disabled");

const SHOWN = new Map([
  ["", ["All", () => true]],
  ["attention", ["Need attention", isTroubled]],
  ["busy", ["With objects in view", ({ objects }) => objects > 0]],
  ["disabled", ["Disabled", ({ state }) => state === "disabled"]],
]);

function figures(stream, today, isList) {
  const { state, idle, fps, objects, lines, zones } = stream;
  const counted = today && (lines.length > 0 ? "line" : zones.length > 0 && "zone");
  return [
    state === "up" && text("span", idle ? "Keyframes only" : `${fps.toFixed(1)} fps`),
    state === "up" && text("span", objects === null ? "Objects unknown" : pluralise(objects, "object")),
    state !== "up" && text("span", (isList && problemOf(stream)) || (state === "unknown" ? "State unknown" : "No frames")),
    counted && text(`span.${counted}`, `Today ${tally(today, counted)}`),
  ];
}

class Tile {
  #heading = make("div.heading");
  #figures = make("div.figures");
  #screen = make("div.screen");
  #viewer = null;
  #isVisible = false;
  #isList;
  #stream;
  #today;

  constructor(name, isList, watch, delay) {
    this.#isList = isList;
    this.#heading.append(text("h2", name));
    this.element = make("a.tile", { href: cameraLink(name) }, !isList && this.#screen, this.#heading, this.#figures);
    watch(this.element, (signal) => this.#enter(signal, delay));
  }

  #enter(signal, delay) {
    this.#isVisible = true;
    const viewer = (this.#viewer = this.#isList ? null : new Viewer(signal, { boxes: true, rules: true }));
    fill(this.#screen, viewer?.element);
    this.update(this.#stream, this.#today);
    if (viewer) repeat(signal, () => withConnection(() => viewer.advance(signal)), delay);
    signal.addEventListener("abort", () => {
      this.#isVisible = false;
      this.#viewer = null;
      fill(this.#screen);
    });
  }

  update(stream, today) {
    this.#stream = stream;
    this.#today = today;
    if (!this.#isVisible) return;
    this.#viewer?.update(stream);
    fill(this.#heading, text("h2", stream.name), stream.node && text("span.node-name", stream.node), badge(condition(stream)));
    fill(this.#figures, ...figures(stream, today, this.#isList));
  }
}

function totals(streams, today) {
  const enabled = streams.filter(({ state }) => state !== "disabled");
  const troubled = enabled.filter(isTroubled).length;
  const counting = enabled.filter(({ objects }) => objects !== null);
  const hasLines = enabled.some(({ lines }) => lines.length > 0);
  return [
    total("Cameras up", `${enabled.filter(({ state }) => state === "up").length.toLocaleString()} of ${enabled.length.toLocaleString()}`),
    total("Need attention", troubled.toLocaleString(), troubled > 0 ? "warn" : "plain"),
    total("Objects in view", counting.length > 0 ? sum(counting, "objects").toLocaleString() : "Unknown"),
    today && hasLines ? total("Crossings today", tally([...today.values()].flat(), "line")) : total("Frames per second", Math.round(sum(enabled, "fps")).toLocaleString()),
  ];
}

function emptyNotice() {
  if (status.streams.length > 0) return notice("No camera matches", link("Show all cameras", "#/", "a.more"));
  return notice("No cameras yet", text("p", "All that a camera needs is its address."), may("pictures") && link("Add the first camera", "#/camera/new", "a.button.primary"));
}

export function wallPage(signal) {
  const [summary, missing, grid, empty] = [make("div.totals"), make("div"), make("div.wall"), make("div")];
  const filters = filterBar(
    textFilter("q", "Search cameras", "Name or address"),
    selectFilter("show", "Show", () => [...SHOWN].map(([key, [words]]) => [key, words])),
    selectFilter("node", "Node", () => [["", "All"], ...(status.fleet?.nodes ?? []).map(({ name }) => [name, name])]),
    selectFilter("view", "View", () => (may("pictures") ? [["", "Pictures"], ["list", "List"]] : [["", "List"]])),
  );
  const watch = whileVisible(signal);
  let [query, tiles, today, isList, isFew] = [{}, new Map(), null, false, false];
  /** What the grid was last made from. The status changes more often than its streams do. */
  let drawnFrom = [];
  /** The nodes whose part of today's counts is missing. */
  let uncounted = [];

  function matches(stream) {
    const isFound = `${stream.name} ${stream.source}`.toLowerCase().includes((query.q ?? "").toLowerCase());
    return isFound && (!query.node || stream.node === query.node) && (SHOWN.get(query.show) ?? SHOWN.get(""))[1](stream);
  }

  function update() {
    filters.update();
    const sources = [status.streams, status.offline, query, today];
    if (!status.streams || sources.every((source, at) => source === drawnFrom[at])) return;
    drawnFrom = sources;
    const shown = status.streams.filter(matches);
    isFew = shown.length <= FEW_CAMERAS;
    const newTile = (name) => new Tile(name, isList, watch, () => (isFew ? DELAY_MS.few : DELAY_MS.many));
    for (const stream of shown) {
      if (!tiles.has(stream.name)) tiles.set(stream.name, newTile(stream.name));
      tiles.get(stream.name).update(stream, today && (today.get(stream.name) ?? []));
    }
    grid.className = isList ? "wall list" : `wall ${isFew ? "few" : "many"}`;
    arrange(grid, shown.map(({ name }) => tiles.get(name).element));
    fill(summary, ...totals(status.streams, today));
    summary.hidden = filters.element.hidden = status.streams.length === 0;
    // A node that left in order has handed its cameras over, but not its part of today's counts.
    const silent = status.missing.filter(({ reason }) => reason !== "stopped");
    const others = uncounted.filter(({ node }) => !silent.some((each) => each.node === node));
    fill(missing, missingNodes(silent, "cameras"), missingNodes(others, "counts"));
    fill(empty, shown.length === 0 && emptyNotice());
  }

  function show(latest) {
    query = latest;
    const wantsList = query.view === "list" || !may("pictures");
    if (wantsList !== isList) tiles = new Map();
    isList = wantsList;
    filters.show(query);
  }

  watchToday(signal, null, (latest, missed) => {
    [today, uncounted] = [latest, missed];
    update();
  });
  const add = may("pictures") && make("a.button.primary", { href: "#/camera/new" }, icon("add"), "Add camera");
  return { title: "Cameras", element: make("div.cameras", {}, head("Cameras", add), missing, summary, filters.element, grid, empty), show, update };
}

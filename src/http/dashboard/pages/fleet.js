// The nodes of the fleet, their load, and who has which camera.

import { arrange, badge, callout, fill, head, link, make, notice, panel, prose, text, total } from "../core/dom.js";
import { filterBar, textFilter } from "../core/filters.js";
import { address } from "../core/router.js";
import { status } from "../core/status.js";
import { cameraLink, capitalise, condition, pluralise } from "../core/words.js";

/** A node's card shows at most this many cameras. The search finds the others. */
const MAX_NAMES = 60;
const STATES = { up: { words: "Up", tone: "good" }, silent: { words: "Silent", tone: "warn" }, lost: { words: "Lost", tone: "bad" } };

function totals({ nodes, listed, unowned }) {
  const up = nodes.filter(({ state }) => state === "up");
  const capacities = nodes.filter(({ state }) => state !== "lost").map(({ capacity }) => capacity ?? Infinity);
  const capacity = capacities.reduce((sum, one) => sum + one, 0);
  return [
    total("Nodes up", `${up.length} of ${nodes.length}`, up.length < nodes.length ? "warn" : "plain"),
    total("With an owner", `${(listed - unowned).toLocaleString()} of ${listed.toLocaleString()}`, unowned > 0 ? "warn" : "plain"),
    total("Capacity", Number.isFinite(capacity) ? capacity.toLocaleString() : "No limit"),
    total("Frames per second", up.reduce((sum, { fps }) => sum + fps, 0).toLocaleString()),
  ];
}

/** A node that has lost NATS knows only an old state, so its warnings are not shown. */
function notices({ trouble, warnings }) {
  if (trouble) return [`This node is out of touch: ${trouble}. It keeps its cameras, and shows what it last knew.`];
  return warnings.map((warning) => `${capitalise(warning)}.`);
}

/** Cameras that are not up come first, so that the limit does not hide them. */
function names(cameras) {
  const name = (camera) => make(`a.${condition(camera).tone}`, { href: cameraLink(camera.name), title: condition(camera).words }, camera.name);
  const sorted = cameras.toSorted((a, b) => (a.state === "up") - (b.state === "up"));
  const hidden = cameras.length - MAX_NAMES;
  return make("div.names", {}, ...sorted.slice(0, MAX_NAMES).map(name), hidden > 0 && text("small.quiet", `and ${hidden.toLocaleString()} more`));
}

function card(node, cameras, isHere, most) {
  const limit = node.capacity === null ? "" : ` of at most ${node.capacity.toLocaleString()}`;
  const figures = [`${pluralise(node.cameras, "camera")}${limit}`, `${node.up} up`, `${node.fps.toLocaleString()} fps`];
  const title = make("h2", {}, link(node.name, address("/", { node: node.name })));
  return [
    make("div.heading", {}, title, text("span.quiet", isHere ? `this node · ${node.version}` : node.version), badge(STATES[node.state])),
    make("progress", { max: Math.max(node.capacity ?? most, 1), value: node.cameras, ariaLabel: `Cameras of ${node.name}` }),
    make("p.quiet", {}, figures.join(" · "), node.dropped_fps > 0 && text("span.error", ` · ${node.dropped_fps} dropped per second`)),
    names(cameras),
  ];
}

export function fleetPage() {
  const filters = filterBar(textFilter("q", "Find a camera", "Name"));
  const [summary, notes, unowned, grid] = [make("div.totals"), make("div.notes"), make("div.unowned"), make("div.nodes")];
  const body = make("div", {}, notes, summary, filters.element, unowned, grid);
  const alone = notice("No fleet", prose("This server runs by itself. With `[fleet]` in their configs, several share the cameras."));
  /** Each node keeps its card, so that a link in it keeps the focus while the figures change. */
  const cards = new Map();
  let sought = "";

  function update() {
    const { fleet, streams } = status;
    [body.hidden, alone.hidden] = [!fleet, Boolean(fleet)];
    if (!fleet) return;
    const found = streams.filter(({ name, state }) => state !== "disabled" && name.toLowerCase().includes(sought));
    const byNode = Map.groupBy(found, ({ node }) => node ?? null);
    const most = Math.max(...fleet.nodes.map(({ cameras }) => cameras));
    const shown = fleet.nodes.filter(({ name }) => !sought || byNode.has(name));
    for (const node of shown) {
      if (!cards.has(node.name)) cards.set(node.name, make("section.panel.node"));
      fill(cards.get(node.name), ...card(node, byNode.get(node.name) ?? [], node.name === fleet.node, most));
    }
    arrange(grid, shown.map(({ name }) => cards.get(name)));
    fill(summary, ...totals(fleet));
    fill(notes, ...notices(fleet).map((words) => callout("warn", prose(words))));
    fill(unowned, byNode.has(null) && panel("Without an owner", names(byNode.get(null))));
  }

  function show(query) {
    sought = (query.q ?? "").toLowerCase();
    filters.show(query);
  }
  body.hidden = alone.hidden = true;
  return { title: "Fleet", element: make("div", {}, head("Fleet"), body, alone), show, update };
}

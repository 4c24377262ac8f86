// The nodes of the fleet, their load, and who has which camera.

import { repeat, request } from "./api.js";
import { badge, fill, make, notice, panel, text, total } from "./dom.js";
import { cameraLink, capitalise, pluralise } from "./words.js";

const REFRESH_MS = 2000;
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
    total("Frames a second", up.reduce((sum, { fps }) => sum + fps, 0).toLocaleString()),
  ];
}

/** A node that has lost NATS knows only an old state, so its warnings are not shown. */
function notices({ trouble, warnings }) {
  if (trouble) return [`This node is out of touch: ${trouble}. It keeps its cameras, and shows what it last knew.`];
  return warnings.map((warning) => `${capitalise(warning)}.`);
}

/** Only this node's cameras get links, since it cannot show the others. */
function names(cameras, areHere) {
  const name = (camera) => (areHere ? make("a", { href: cameraLink(camera) }, camera) : text("span", camera));
  const hidden = cameras.length - MAX_NAMES;
  return make("div.names", {}, ...cameras.slice(0, MAX_NAMES).map(name), hidden > 0 && text("small.quiet", `and ${hidden.toLocaleString()} more`));
}

function card(node, cameras, isHere, most) {
  const limit = node.capacity === null ? "" : ` of at most ${node.capacity.toLocaleString()}`;
  const figures = [`${pluralise(node.cameras, "camera")}${limit}`, `${node.up} up`, `${node.fps.toLocaleString()} fps`];
  return make(
    "section.panel.node",
    {},
    make("div.heading", {}, text("h3", node.name), text("span.quiet", isHere ? `this node · ${node.version}` : node.version), badge(STATES[node.state])),
    make("progress", { max: Math.max(node.capacity ?? most, 1), value: node.cameras, ariaLabel: `Cameras of ${node.name}` }),
    make("p.quiet", {}, figures.join(" · "), node.dropped_fps > 0 && text("span.error", ` · ${node.dropped_fps} dropped a second`)),
    names(cameras, isHere),
  );
}

export function fleetPage(signal) {
  const search = make("input", { type: "search", placeholder: "Find a camera", ariaLabel: "Find a camera" });
  const [summary, notes, grid] = [make("div.totals"), make("div.notes"), make("div.nodes")];
  const [body, alone] = [make("div", {}, summary, notes, grid), notice("No fleet", text("p", "This server runs by itself. With [fleet] in their configs, several share the cameras."))];
  const head = make("div.head", {}, text("h1", "Fleet"), make("div.tools", {}, search));
  const element = make("div", {}, head);
  let [fleet, assignments] = [null, []];

  function paint() {
    if (element.lastChild !== (fleet ? body : alone)) element.replaceChildren(head, fleet ? body : alone);
    if (!fleet) return;
    const sought = search.value.trim().toLowerCase();
    const byNode = Map.groupBy(assignments.filter(({ camera }) => camera.toLowerCase().includes(sought)), ({ node }) => node);
    const of = (node) => (byNode.get(node) ?? []).map(({ camera }) => camera);
    const most = Math.max(...fleet.nodes.map(({ cameras }) => cameras));
    const shown = fleet.nodes.filter(({ name }) => !sought || byNode.has(name));
    fill(summary, ...totals(fleet));
    fill(notes, ...notices(fleet).map((words) => text("p.warn", words)));
    fill(grid, byNode.has(null) && panel("Without an owner", names(of(null), false)), ...shown.map((node) => card(node, of(node.name), node.name === fleet.node, most)));
  }

  async function refresh() {
    try {
      assignments = await (await request("/api/v1/fleet/cameras", {}, signal)).json();
    } catch {
      // The bar above already says that sightd does not answer.
      return;
    }
    if (fleet) paint();
  }
  repeat(signal, refresh, () => REFRESH_MS);
  search.oninput = paint;

  function update(_streams, latest) {
    fleet = latest;
    paint();
  }
  return { title: "Fleet", element, update };
}

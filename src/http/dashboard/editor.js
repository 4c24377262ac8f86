// Draws a line or an area over the live image, and shows its TOML. It changes nothing in sightd.

import { button, field, make, panel } from "./dom.js";
import { shapeError, toToml } from "./toml.js";

const KINDS = { lines: ["Draw a line", "door"], zones: ["Draw a zone", "yard"], ignore: ["Ignore an area", "street"] };
/** In CSS pixels: the distance within which a press grabs a point, or snaps to the image's edge. */
const SNAP_DISTANCE = 10;

function fraction(offset, length) {
  if (offset < SNAP_DISTANCE) return 0;
  return offset > length - SNAP_DISTANCE ? 1 : Math.round((offset / length) * 1000) / 1000;
}

/** A press adds a point or grabs one, and a drag moves it. */
function followPointer(viewer, changed) {
  const { canvas } = viewer;
  const place = (event) => [fraction(event.offsetX, canvas.clientWidth), fraction(event.offsetY, canvas.clientHeight)];
  let held = null;
  canvas.onpointerdown = (event) => {
    if (!viewer.draft || event.button !== 0) return;
    const [{ points }, [x, y]] = [viewer.draft, place(event)];
    const isNear = (point) => Math.hypot((point[0] - x) * canvas.clientWidth, (point[1] - y) * canvas.clientHeight) < SNAP_DISTANCE;
    held = points.findIndex(isNear);
    if (held < 0) held = points.push([x, y]) - 1;
    canvas.setPointerCapture(event.pointerId);
    changed();
  };
  canvas.onpointermove = (event) => {
    if (held === null || !viewer.draft) return;
    viewer.draft.points[held] = place(event);
    changed();
  };
  canvas.onlostpointercapture = () => (held = null);
}

export function newEditor(viewer, stream) {
  let status = null;
  const name = make("input", { maxLength: 128, spellcheck: false, oninput: show });
  const [advice, toml] = [make("p.quiet"), make("pre")];
  const copy = make("button.primary", { type: "button", onclick: copyToml });
  const actions = make("div.tools", {}, copy, button("Undo", undo), button("Close", () => begin(null)));
  const element = panel("New rule", field("Name", name), advice, toml, actions);
  const starters = Object.entries(KINDS).map(([kind, [label]]) => [kind, button(label, () => begin(kind))]);

  function begin(kind) {
    viewer.draft = kind && { kind, points: [] };
    name.value = KINDS[kind]?.[1] ?? "";
    show();
  }

  function undo() {
    viewer.draft.points.pop();
    show();
  }

  function validationMessage(draft) {
    if (draft.points.length === 0) return "Click in the picture to place points. Drag one to move it.";
    if (name.value.trim() === "") return "Give it a name.";
    const isTaken = status[draft.kind].some((rule) => rule.name === name.value.trim());
    return isTaken ? "This camera already has one of that name." : shapeError(draft);
  }

  function show() {
    const { draft } = viewer;
    element.hidden = !draft;
    viewer.element.classList.toggle("drawing", Boolean(draft));
    for (const [kind, starter] of starters) starter.ariaPressed = kind === draft?.kind;
    viewer.paint();
    if (!draft) return;
    const problem = validationMessage(draft);
    advice.textContent = problem ?? "Paste this into the file that has the camera, and reload sightd.";
    toml.textContent = problem ? "" : toToml(stream, name.value.trim(), draft);
    toml.hidden = copy.disabled = Boolean(problem);
    copy.textContent = "Copy TOML";
  }

  async function copyToml() {
    try {
      await navigator.clipboard.writeText(toml.textContent);
      copy.textContent = "Copied";
    } catch {
      // A page that came over plain HTTP from another machine has no clipboard.
      getSelection().selectAllChildren(toml);
      copy.textContent = "Now press Ctrl+C";
    }
  }

  followPointer(viewer, show);
  show();
  const tools = make("div.tools", {}, ...starters.map(([, starter]) => starter));
  return { element, tools, update: (latest) => (status = latest) };
}

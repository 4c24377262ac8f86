// Draws and edits a camera's lines, zones, masks and ground points on its live picture.

import { button, fill, make, panel, text, tools } from "../core/dom.js";
import { icon } from "../core/icons.js";
import { changeQuery } from "../core/router.js";
import { streamNamed } from "../core/status.js";
import { capitalise } from "../core/words.js";
import { cameraHead, liveViewer } from "../live/camera-head.js";
import { tally, watchToday } from "../live/today.js";
import { Draft } from "./draft.js";
import { editor, sourceNotice } from "./editor.js";
import { isWithin } from "./fields.js";
import { nameField, shapeFields } from "./shape-fields.js";
import { KINDS, freeName, pathOf, shapesOf } from "./shapes.js";
import { Surface } from "./surface.js";

/** A camera that the status does not list yet. */
const NO_STREAM = { state: "connecting", health: [] };
const HINTS = {
  none: "Choose what to draw, or select a shape to change it.",
  editing: "Drag a point or the whole shape, or + for another point.",
  editingKeys: "Keyboard: Tab to a point, arrow keys move it, Delete removes it.",
  drawingKeys: "Keyboard: arrow keys move the cross (further with Shift), Space places a point, Enter finishes.",
};

/** As in the address's `shape`, and in the API's errors. */
const idOf = (shape) => pathOf(shape).join(".");

function drawingHint({ kind }) {
  const { complete, noun } = KINDS[kind];
  return complete ? `Place ${complete} points in the picture.` : `Place the corners of the ${noun}, then press the first again.`;
}

function hintFor(shape, isDrawing) {
  if (!shape || shape.isLocked) return [text("span", HINTS.none)];
  const [words, keys] = isDrawing ? [drawingHint(shape), HINTS.drawingKeys] : [HINTS.editing, HINTS.editingKeys];
  return [text("span", words), text("span.keys", ` ${keys}`)];
}

export function rulesPage(signal, { name = "" }) {
  const draft = Draft.of("streams", name);
  const [heading, viewer] = [cameraHead(name), liveViewer(signal, { boxes: true, rules: true })];
  const [list, details, source, hint] = [make("ul.shapes"), make("section.panel"), make("div"), make("p.quiet", { role: "status" })];
  let [selectedId, isDrawing, fields, fieldsKey, today] = [null, false, {}, null, null];

  const scene = {
    shapes: () => (draft.value ? shapesOf(draft).map((shape) => ({ ...shape, isSelected: idOf(shape) === selectedId })) : []),
    selected: () => scene.shapes().find(({ isSelected }) => isSelected),
    isDrawing: () => isDrawing,
    select(shape) {
      if (isDrawing) scene.finish();
      setSelection(shape ? idOf(shape) : null);
      showDetails();
    },
    /** A shape with too few points is dropped. */
    finish() {
      const { kind, points } = scene.selected();
      if (points.length < KINDS[kind].least) return scene.remove();
      isDrawing = false;
      showDetails();
    },
    cancel: () => scene.remove(),
    removePoint: () => surface.removeMarkedPoint(),
    remove() {
      const path = pathOf(scene.selected());
      isDrawing = false;
      setSelection(null);
      draft.set(path, undefined);
      showDetails();
      surface.element.focus({ preventScroll: true });
    },
    rename(to) {
      const shape = scene.selected();
      draft.set([shape.kind, to], draft.get(pathOf(shape)));
      setSelection(idOf({ ...shape, name: to }));
      draft.set(pathOf(shape), undefined);
    },
  };
  const surface = new Surface(draft, scene);
  viewer.picture.append(surface.element);

  function setSelection(id) {
    if (id === selectedId) return;
    selectedId = id;
    changeQuery({ shape: id }, { replace: true });
  }

  function begin(kind) {
    if (isDrawing) scene.finish();
    const shape = { kind, name: freeName(draft, kind) };
    if (!draft.effective(pathOf(shape))) {
      draft.set(pathOf(shape), kind === "ground" ? { points: [], metres: [] } : { points: [] });
      isDrawing = true;
    }
    setSelection(idOf(shape));
    showDetails();
    surface.element.focus();
  }

  const starters = Object.entries(KINDS).map(([kind, { noun }]) => [kind, make(`button.tool.${kind}`, { type: "button", onclick: () => begin(kind) }, icon(kind), capitalise(noun))]);
  const drawingTools = tools(button("Finish", () => scene.finish(), "button.primary"), button("Cancel", scene.cancel));

  function listItem(shape) {
    const { kind, isSelected, isLocked } = shape;
    const counted = { lines: "line", zones: "zone" }[kind];
    const isRunning = counted && today && streamNamed(name)?.[kind].some((rule) => rule.name === shape.name);
    return { shape, isSelected, words: isRunning ? `Today ${tally(today, counted, shape.name)}` : `${KINDS[kind].noun}${isLocked ? ", from a file" : ""}` };
  }

  /** Rows are reused by index, so that one keeps the focus while its count changes. */
  function showList() {
    const items = scene.shapes().map(listItem);
    while (list.children.length > items.length) list.lastChild.remove();
    items.forEach(({ shape, isSelected, words }, at) => {
      const choice = (list.children[at] ?? list.appendChild(make("li", {}, button("")))).firstChild;
      Object.assign(choice, { className: shape.kind, ariaPressed: isSelected, onclick: () => scene.select(shape) });
      fill(choice, icon(shape.kind), text("span", shape.name), text("small.quiet", words));
    });
  }

  function showDetails() {
    const shape = scene.selected();
    details.hidden = !shape;
    fieldsKey = null;
    fields = { element: make("div") };
    const isNamed = shape && shape.kind !== "ground" && !shape.isLocked && !shape.isInherited;
    const parts = shape ? [text("h2", capitalise(KINDS[shape.kind].noun)), text("p.quiet", KINDS[shape.kind].about), isNamed && nameField(draft, scene)] : [];
    details.replaceChildren(...parts.filter(Boolean), fields.element);
    changed();
  }

  function changed() {
    const shape = scene.selected();
    const key = shape && JSON.stringify([selectedId, shape.points.length]);
    if (shape && key !== fieldsKey) {
      const before = fields.element;
      [fields, fieldsKey] = [shapeFields(draft, scene), key];
      before.replaceWith(fields.element);
    }
    if (shape) fields.update?.();
    fill(hint, ...hintFor(shape, isDrawing));
    drawingTools.hidden = !isDrawing;
    for (const [kind, starter] of starters) starter.ariaPressed = isDrawing && kind === shape?.kind;
    viewer.shapes = scene.shapes();
    viewer.paint();
    surface.update();
    showList();
  }

  const stage = make("div.stage", {}, make("div.tools", { role: "group", ariaLabel: "Draw" }, ...starters.map(([, starter]) => starter)), viewer.element, make("div.hint", {}, hint, drawingTools));
  const body = make("div.camera.rules", {}, stage, make("aside", {}, panel("On this camera", list), details, source));
  const form = editor(signal, draft, {
    changed,
    build() {
      isDrawing = false;
      fill(source, sourceNotice(draft));
      showDetails();
      return body;
    },
    reveal(field) {
      const holders = scene.shapes().filter((shape) => isWithin(field, idOf(shape)));
      if (holders.length > 0) scene.select(holders.toSorted((a, b) => b.name.length - a.name.length)[0]);
    },
  });
  form.element.addEventListener("submit", () => isDrawing && scene.finish(), true);
  signal.addEventListener("abort", () => {
    const shape = isDrawing && scene.selected();
    draft.onChange = () => {};
    if (shape && shape.points.length < KINDS[shape.kind].least) draft.set(pathOf(shape), undefined);
  });

  function show({ shape = null }) {
    if (shape === selectedId) return;
    selectedId = shape;
    isDrawing = false;
    showDetails();
  }

  function update() {
    heading.update();
    viewer.update(streamNamed(name) ?? { ...NO_STREAM, name });
    showList();
  }

  viewer.shapes = [];
  watchToday(signal, name, (latest) => (today = latest.get(name) ?? []));
  return { title: `Rules of ${name}`, element: make("div", {}, heading.element, form.element), show, update };
}

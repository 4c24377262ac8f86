// The layer above the picture on which shapes are drawn and moved, by pointer or by keyboard.

import { make } from "../core/dom.js";
import { KINDS, clamp, edgesOf, pathOf, shapeAt, splicePoints } from "./shapes.js";

/** In CSS pixels: the distance within which a press picks a line, or snaps to the image's edge. */
const REACH = 10;
/** In CSS pixels. A press that moves less only selects. */
const DRAG_THRESHOLD = 4;
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
/** In fractions of the picture, without and with Shift. */
const STEP = { small: 0.01, large: 0.1 };

function stepOf({ key, shiftKey }) {
  return ARROWS[key]?.map((sign) => sign * (shiftKey ? STEP.large : STEP.small));
}

const shifted = ([x, y], [dx, dy]) => [clamp(x + dx), clamp(y + dy)];

function place(element, [x, y]) {
  Object.assign(element.style, { left: `${100 * x}%`, top: `${100 * y}%` });
}

/**
 * `scene` has `shapes()`, `selected()`, `select(shape)`, `isDrawing()`, `finish()` and `cancel()`.
 */
export class Surface {
  #cursor = make("span.crosshair", { ariaHidden: true });
  #points = make("div");
  #midpoints = make("div");
  element = make("div.surface", { tabIndex: 0, role: "application", ariaLabel: "Drawing area" }, this.#cursor, this.#points, this.#midpoints);
  #cursorAt = [0.5, 0.5];
  /** The index of the point that was last pressed or focused. */
  #marked = 0;
  /** Takes the pointer's position while it is held. */
  #drag = null;
  #draft;
  #scene;

  constructor(draft, scene) {
    this.#draft = draft;
    this.#scene = scene;
    this.element.addEventListener("pointerdown", (event) => event.button === 0 && this.#press(event));
    this.#points.addEventListener("focusin", ({ target: { dataset } }) => this.#mark(dataset.key, Number(dataset.at)));
    this.element.onpointermove = (event) => this.#drag?.(event);
    this.element.onlostpointercapture = () => (this.#drag = null);
    this.element.addEventListener("keydown", (event) => this.#key(event) && event.preventDefault());
  }

  get #size() {
    return [this.element.clientWidth, this.element.clientHeight];
  }

  /** The selected shape, if it may be changed. */
  get #shape() {
    const shape = this.#scene.selected();
    return shape?.isLocked ? undefined : shape;
  }

  #position({ clientX, clientY }) {
    const { left, top, width, height } = this.element.getBoundingClientRect();
    const fraction = (offset, length) => (offset < REACH ? 0 : clamp(offset > length - REACH ? 1 : offset / length));
    return [fraction(clientX - left, width), fraction(clientY - top, height)];
  }

  /** `key` is "points" or "direction". */
  #movePoint(key, at, to) {
    this.#draft.set([...pathOf(this.#shape), key], this.#shape[key].with(at, to));
  }

  /** Moves `shape`, as it was, by as much of `offset` as keeps it in the picture. */
  #moveShape(shape, offset) {
    const within = offset.map((distance, axis) => {
      const positions = shape.points.map((point) => point[axis]);
      return Math.min(1 - Math.max(...positions), Math.max(-Math.min(...positions), distance));
    });
    for (const key of ["points", "direction"]) if (shape[key]) this.#draft.set([...pathOf(shape), key], shape[key].map((point) => shifted(point, within)));
  }

  #addPoint(point) {
    const shape = this.#shape;
    splicePoints(this.#draft, shape, shape.points.length, 0, point);
    if (shape.points.length + 1 === KINDS[shape.kind].complete) this.#scene.finish();
    return shape.points.length;
  }

  #splitEdge(at) {
    const { from, to } = edgesOf(this.#shape)[at];
    splicePoints(this.#draft, this.#shape, at + 1, 0, from.map((value, axis) => clamp((value + to[axis]) / 2)));
    return at + 1;
  }

  #removePoint(at) {
    const shape = this.#shape;
    const least = this.#scene.isDrawing() ? 0 : KINDS[shape.kind].least;
    if (shape.points.length > least) splicePoints(this.#draft, shape, at, 1);
  }

  #mark(key, at) {
    if (key === "points") this.#marked = at;
    this.update();
  }

  removeMarkedPoint() {
    this.#removePoint(this.#marked);
  }

  #press(event) {
    const { key, at } = event.target.dataset;
    const dragPoint = (list, index) => {
      this.#mark(list, index);
      this.#startDrag(event, (moved) => this.#movePoint(list, index, this.#position(moved)));
    };
    if (this.#scene.isDrawing()) {
      // A press on the first point closes an area, as does a second press on the last.
      const isEnd = key && [0, this.#shape.points.length - 1].includes(Number(at)) && !KINDS[this.#shape.kind].complete;
      if (isEnd && this.#shape.points.length >= KINDS[this.#shape.kind].least) return this.#scene.finish();
      if (!key) return dragPoint("points", this.#addPoint(this.#position(event)));
    }
    if (key === "edge") return dragPoint("points", this.#splitEdge(Number(at)));
    if (key) return dragPoint(key, Number(at));
    const shape = shapeAt(this.#scene.shapes(), this.#position(event), this.#size, REACH);
    this.#scene.select(shape);
    if (!shape || shape.isLocked) return;
    const [width, height] = this.#size;
    this.#startDrag(event, (moved) => this.#moveShape(shape, [(moved.clientX - event.clientX) / width, (moved.clientY - event.clientY) / height]));
  }

  #startDrag(press, move) {
    this.element.setPointerCapture(press.pointerId);
    this.#drag = (event) => {
      if (Math.hypot(event.clientX - press.clientX, event.clientY - press.clientY) < DRAG_THRESHOLD) return;
      this.#drag = move;
      move(event);
    };
  }

  /** Returns whether the key did something. */
  #key(event) {
    const [shape, step] = [this.#shape, stepOf(event)];
    const { key, at } = event.target.dataset;
    if (!shape) return false;
    if (key) return this.#handleKey(event, key, Number(at));
    if (!this.#scene.isDrawing()) {
      if (step) this.#moveShape(shape, step);
      return Boolean(step);
    }
    const actions = {
      " ": () => this.#addPoint(this.#cursorAt),
      Enter: () => this.#scene.finish(),
      Escape: () => this.#scene.cancel(),
      Backspace: () => this.#removePoint(shape.points.length - 1),
    };
    if (step) place(this.#cursor, (this.#cursorAt = shifted(this.#cursorAt, step)));
    actions[event.key]?.();
    return Boolean(step ?? actions[event.key]);
  }

  #handleKey(event, key, at) {
    const step = key !== "edge" && stepOf(event);
    if (step) {
      this.#movePoint(key, at, shifted(this.#shape[key][at], step));
    } else if (key === "edge" && [" ", "Enter"].includes(event.key)) {
      this.#points.children[this.#splitEdge(at)].focus();
    } else if (key === "points" && ["Delete", "Backspace"].includes(event.key)) {
      this.#removePoint(at);
      (this.#points.children[Math.max(0, at - 1)] ?? this.element).focus();
    } else {
      return false;
    }
    return true;
  }

  /** Buttons are reused by index, so that one keeps the focus while its point moves. */
  #showHandles(parent, handles) {
    while (parent.children.length > handles.length) parent.lastChild.remove();
    handles.forEach(({ key, at, point, label, caption = "" }, index) => {
      const handle = parent.children[index] ?? parent.appendChild(make("button", { type: "button" }));
      Object.assign(handle, { className: `handle ${key}`, ariaLabel: label, textContent: caption });
      Object.assign(handle.dataset, { key, at });
      handle.classList.toggle("marked", key === "points" && at === this.#marked);
      place(handle, point);
    });
  }

  update() {
    const [shape, isDrawing] = [this.#shape, this.#scene.isDrawing()];
    if (shape) this.#marked = Math.min(this.#marked, Math.max(0, shape.points.length - 1));
    const where = ([x, y]) => `${Math.round(100 * x)}% from the left, ${Math.round(100 * y)}% from the top`;
    const corner = (point, at) => ({ key: "points", at, point, label: `Point ${at + 1}, ${where(point)}`, caption: shape.kind === "ground" ? at + 1 : "" });
    const arrowEnd = (point, at) => ({ key: "direction", at, point, label: `${at === 0 ? "Start" : "Tip"} of the arrow, ${where(point)}` });
    const midpoint = ({ at, from, to }) => ({ key: "edge", at, point: from.map((value, axis) => (value + to[axis]) / 2), label: `Add a point after point ${at + 1}`, caption: "+" });
    this.#showHandles(this.#points, shape ? [...shape.points.map(corner), ...(shape.direction ?? []).map(arrowEnd)] : []);
    this.#showHandles(this.#midpoints, shape && !isDrawing ? edgesOf(shape).map(midpoint) : []);
    this.element.className = ["surface", shape && `editing ${shape.kind}`, isDrawing && "drawing"].filter(Boolean).join(" ");
    place(this.#cursor, this.#cursorAt);
  }
}

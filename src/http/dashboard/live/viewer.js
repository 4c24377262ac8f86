// One camera's live image. A frame and its objects come in one response, so they cannot drift
// apart.

import { EVERYWHERE, request, streamPath } from "../core/api.js";
import { fill, make, text } from "../core/dom.js";
import { may } from "../core/status.js";
import { capitalise, condition, nextAttempt, problemOf } from "../core/words.js";
import * as overlay from "./overlay.js";

/** Clients that request the same width share one snapshot, so only a few widths are used. */
const WIDTHS = [320, 480, 640, 960, 1280, 1920];
/** The length of a trail, in frames. */
const TRAIL_LENGTH = 60;
/** In CSS pixels. A narrower image gets smaller captions. */
const SMALL_WIDTH = 480;

const shapesOf = (stream) => ["masks", "ignore", "zones", "lines"].flatMap((kind) => stream[kind].map((shape) => ({ ...shape, kind })));

export class Viewer {
  #canvas = make("canvas", { role: "img", width: 0, height: 0 });
  #message = make("div.message");
  /** It has the proportions of the camera's frame. */
  picture = make("div.picture", {}, this.#canvas);
  element = make("div.viewer", {}, this.picture, this.#message);
  /** Which of boxes, trails, rules, flow, mask and corners are shown. */
  layers;
  /** The shapes to draw in place of the camera's present rules. */
  shapes = null;
  #stream = null;
  #view = null;
  #problem = null;
  #trails = new Map();
  #isLarge;

  /** A viewer that `isLarge` keeps its camera from idling, and leaves it to its page to explain an outage. */
  constructor(signal, layers, { isLarge = false } = {}) {
    this.layers = layers;
    this.#isLarge = isLarge;
    const resizing = new ResizeObserver(() => this.paint());
    resizing.observe(this.picture);
    signal.addEventListener("abort", () => {
      resizing.disconnect();
      this.#closeImages();
    });
  }

  get #isUp() {
    return this.#stream?.state === "up";
  }

  update(stream) {
    this.#stream = stream;
    this.#canvas.ariaLabel = `The picture of ${stream.name}`;
    if (stream.width) this.element.style.setProperty("--ratio", stream.width / stream.height);
    this.#updatePlaceholder();
    if (!this.#view) this.paint();
  }

  /** Fetches and draws the next frame, and returns whether there was one. */
  async advance(signal) {
    if (!this.#isUp || !may("pictures") || signal.aborted) return false;
    try {
      this.#show(await this.#fetch(signal));
      this.#problem = null;
    } catch (error) {
      if (!signal.aborted) this.#problem = error.status ? capitalise(error.message) : "sightd does not answer.";
    }
    this.#updatePlaceholder();
    return this.#problem === null;
  }

  async #fetch(signal) {
    const needed = this.picture.clientWidth * devicePixelRatio;
    const width = WIDTHS.find((offered) => offered >= needed * 0.85) ?? WIDTHS.at(-1);
    const { flow, mask, corners } = this.layers;
    const query = { width, flow, mask, corners, wake: this.#isLarge, ...EVERYWHERE };
    const form = await (await request(`${streamPath(this.#stream.name)}/view`, { query, signal })).formData();
    const decode = async ([name, part]) => [name, part.type.startsWith("image/") ? await createImageBitmap(part) : JSON.parse(await part.text())];
    return Object.fromEntries(await Promise.all([...form].map(decode)));
  }

  #closeImages() {
    for (const part of Object.values(this.#view ?? {})) part.close?.();
    this.#view = null;
  }

  #show(view) {
    this.#closeImages();
    this.#view = view;
    const { objects, width, height } = view.frame;
    const extended = ({ track, box: [x, y, w, h] }) => {
      const earlier = this.#trails.get(track)?.slice(-TRAIL_LENGTH) ?? [];
      return [track, [...earlier, [(x + w / 2) / width, (y + h / 2) / height]]];
    };
    this.#trails = new Map(objects.map(extended));
    this.#canvas.dataset.frame = view.frame.frame;
    this.paint();
  }

  /** The objects of the frame that is shown. */
  get objects() {
    return (this.#isUp && this.#view?.frame.objects) || [];
  }

  #updatePlaceholder() {
    const [title, ...details] = this.#placeholderText();
    this.element.classList.toggle("blind", Boolean(title && this.#view));
    fill(this.#message, title && text("strong", title), ...details.map((detail) => detail && text("span", detail)));
  }

  #placeholderText() {
    const stream = this.#stream;
    if (!this.#isUp) return this.#isLarge ? [condition(stream).words] : [problemOf(stream) ?? condition(stream).words, stream.source, nextAttempt(stream)];
    if (!may("pictures")) return [null, "This token may not see pictures."];
    if (this.#problem !== null) return ["No picture", this.#problem];
    return this.#view ? [] : [null, "Waiting for a picture…"];
  }

  paint() {
    if (!this.#stream) return;
    const { layers } = this;
    const { frame, picture, flow, mask, corners } = this.#view ?? {};
    const pen = this.#pen();
    if (picture) overlay.drawPicture(pen, picture, flow || mask ? 0.5 : 1);
    if (flow) overlay.drawScreenBlend(pen, flow);
    if (mask) overlay.drawMask(pen, mask);
    if (corners) overlay.drawCorners(pen, frame, corners);
    if (layers.trails) overlay.drawTrails(pen, this.#trails);
    if (layers.rules && (picture || this.#isLarge)) overlay.drawShapes(pen, this.shapes ?? shapesOf(this.#stream));
    if (layers.boxes && frame) overlay.drawBoxes(pen, frame);
  }

  /** Sizes the canvas for the screen, which also clears it. */
  #pen() {
    const { clientWidth: width, clientHeight: height } = this.picture;
    Object.assign(this.#canvas, { width: Math.round(width * devicePixelRatio), height: Math.round(height * devicePixelRatio) });
    const [context, isSmall] = [this.#canvas.getContext("2d"), width < SMALL_WIDTH];
    context.scale(devicePixelRatio, devicePixelRatio);
    const fontSize = isSmall ? 10 : 12;
    Object.assign(context, { font: `600 ${fontSize}px Inter, system-ui, sans-serif`, lineWidth: isSmall ? 1.5 : 2, lineJoin: "round", lineCap: "round" });
    return { context, width, height, isSmall, fontSize };
  }
}

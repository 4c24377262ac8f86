// One camera's live image. A frame and its objects come in one response, so they cannot drift
// apart.

import { request } from "./api.js";
import { fill, make, text } from "./dom.js";
import * as overlay from "./overlay.js";
import { condition } from "./words.js";

/** Clients that request the same width share one snapshot, so only a few widths are used. */
const WIDTHS = [320, 480, 640, 960, 1280, 1920];
/** The length of a trail, in frames. */
const TRAIL_LENGTH = 60;
/** In CSS pixels. A narrower image has no room for captions. */
const SMALL_WIDTH = 480;

export class Viewer {
  canvas = make("canvas", { role: "img", width: 0, height: 0 });
  #message = make("div.message");
  element = make("div.viewer", {}, this.canvas, this.#message);
  /** Which of boxes, trails, rules, flow, mask and corners are shown. */
  layers;
  /** The line or area that is being drawn. */
  draft = null;
  #status = null;
  #view = null;
  #problem = null;
  #trails = new Map();
  #wake;

  /** With `wake`, the camera does not idle while it is shown. */
  constructor(layers, { wake = false } = {}) {
    this.layers = layers;
    this.#wake = wake;
  }

  get #isUp() {
    return this.#status?.state === "up";
  }

  update(status) {
    this.#status = status;
    this.canvas.ariaLabel = `The picture of ${status.name}`;
    this.#updatePlaceholder();
  }

  /** Fetches and draws the next frame, and returns whether there was one. */
  async advance(signal) {
    if (!this.#isUp || signal.aborted) return false;
    try {
      this.#show(await this.#fetch(signal));
      this.#problem = null;
    } catch (error) {
      if (!signal.aborted) this.#problem = error.message;
    }
    this.#updatePlaceholder();
    return this.#problem === null;
  }

  async #fetch(signal) {
    const needed = this.element.clientWidth * devicePixelRatio;
    const width = WIDTHS.find((offered) => offered >= needed * 0.85) ?? WIDTHS.at(-1);
    const { flow, mask, corners } = this.layers;
    const path = `/api/v1/streams/${encodeURIComponent(this.#status.name)}/view`;
    const form = await (await request(path, { width, flow, mask, corners, wake: this.#wake }, signal)).formData();
    const decode = async ([name, part]) => [name, part.type.startsWith("image/") ? await createImageBitmap(part) : JSON.parse(await part.text())];
    return Object.fromEntries(await Promise.all([...form].map(decode)));
  }

  #show(view) {
    for (const part of Object.values(this.#view ?? {})) part.close?.();
    this.#view = view;
    const { objects, width, height } = view.frame;
    const extended = ({ track, box: [x, y, w, h] }) => {
      const earlier = this.#trails.get(track)?.slice(-TRAIL_LENGTH) ?? [];
      return [track, [...earlier, [(x + w / 2) / width, (y + h / 2) / height]]];
    };
    this.#trails = new Map(objects.map(extended));
    this.canvas.dataset.frame = view.frame.frame;
    this.paint();
  }

  #updatePlaceholder() {
    const [title, detail] = this.#placeholderText();
    this.element.classList.toggle("blind", Boolean(title));
    fill(this.#message, title && text("strong", title), detail && text("span", detail));
  }

  #placeholderText() {
    if (!this.#isUp) return [condition(this.#status).words, this.#status.detail];
    if (this.#problem !== null) return ["No picture", this.#problem];
    return this.#view ? [] : [null, "Waiting for a picture…"];
  }

  paint() {
    if (!this.#view) return;
    const { layers } = this;
    const { frame, picture, flow, mask, corners } = this.#view;
    const pen = this.#pen(frame);
    pen.context.globalAlpha = flow || mask ? 0.5 : 1;
    pen.context.drawImage(picture, 0, 0, pen.width, pen.height);
    pen.context.globalAlpha = 1;
    if (flow) overlay.drawScreenBlend(pen, flow);
    if (mask) overlay.drawMask(pen, mask);
    if (corners) overlay.drawCorners(pen, frame, corners);
    if (layers.rules) overlay.drawRules(pen, this.#status);
    if (layers.trails) overlay.drawTrails(pen, this.#trails);
    if (layers.boxes) overlay.drawBoxes(pen, frame);
    if (this.draft) overlay.drawDraft(pen, this.draft);
  }

  /** Fits the canvas into the element, which also clears it. */
  #pen(frame) {
    const scale = Math.min(this.element.clientWidth / frame.width, this.element.clientHeight / frame.height);
    const [width, height] = [frame.width * scale, frame.height * scale];
    Object.assign(this.canvas, { width: Math.round(width * devicePixelRatio), height: Math.round(height * devicePixelRatio) });
    Object.assign(this.canvas.style, { width: `${width}px`, height: `${height}px` });
    const [context, isSmall] = [this.canvas.getContext("2d"), width < SMALL_WIDTH];
    context.scale(devicePixelRatio, devicePixelRatio);
    const font = `600 12px ${getComputedStyle(this.element).fontFamily}`;
    Object.assign(context, { font, lineWidth: isSmall ? 1.5 : 2, lineJoin: "round", lineCap: "round" });
    return { context, width, height, isSmall };
  }
}

// Small pictures in lists, each loaded when it scrolls into view.

import { getBlob, withConnection } from "../core/api.js";
import { make } from "../core/dom.js";

const WIDTH = 256;

/** Keeps only a scaled-down copy, since a page of full images takes hundreds of megabytes. */
async function load(canvas, path, signal) {
  if (canvas.classList.contains("loaded")) return;
  try {
    const picture = await withConnection(() => getBlob(path, {}, signal));
    const small = await createImageBitmap(picture, { resizeWidth: WIDTH, resizeQuality: "medium" });
    Object.assign(canvas, { width: small.width, height: small.height });
    canvas.getContext("bitmaprenderer").transferFromImageBitmap(small);
    canvas.classList.add("loaded");
  } catch {
    // The icon behind the canvas stays in place of the picture.
  }
}

/** `watch` comes from `whileVisible`. */
export function thumbnail(path, watch) {
  const canvas = make("canvas", { ariaHidden: true });
  watch(canvas, (signal) => load(canvas, path, signal));
  return canvas;
}

// An event's snapshot and clip. They are fetched and not linked, since a link cannot carry the
// token.

import { withConnection, request } from "./api.js";
import { button, make, text } from "./dom.js";
import { describe, formatTime } from "./words.js";

const THUMBNAIL_WIDTH = 256;
const DOWNLOAD_TIMEOUT_MS = 600_000;

const download = async (path, signal) => (await request(path, {}, signal, DOWNLOAD_TIMEOUT_MS)).blob();

/** Keeps only a scaled-down copy, since a page of full images takes hundreds of megabytes. */
export async function loadThumbnail(canvas, path, signal) {
  if (canvas.classList.contains("loaded")) return;
  try {
    const picture = await withConnection(() => download(path, signal));
    const small = await createImageBitmap(picture, { resizeWidth: THUMBNAIL_WIDTH, resizeQuality: "medium" });
    Object.assign(canvas, { width: small.width, height: small.height });
    canvas.getContext("bitmaprenderer").transferFromImageBitmap(small);
    canvas.classList.add("loaded");
  } catch {
    // The event's icon stays in place of the thumbnail, and opening the event shows the error.
  }
}

export async function showEvidence(event) {
  const closed = new AbortController();
  const screen = make("div.screen", {}, text("p.quiet", "Loading…"));
  const tools = make("div.tools", {}, button("Close", () => dialog.close()));
  const title = make("div", {}, text("h2", describe(event).sentence), text("p.quiet", `${event.stream} · ${formatTime(event.time)}`));
  const dialog = make("dialog.evidence", {}, screen, make("div.head", {}, title, tools));
  dialog.onclose = () => {
    closed.abort();
    dialog.remove();
  };
  document.body.append(dialog);
  dialog.showModal();

  async function load(path, label, extension) {
    const href = URL.createObjectURL(await download(path, closed.signal));
    closed.signal.addEventListener("abort", () => URL.revokeObjectURL(href));
    tools.prepend(make("a.button", { href, download: `${event.stream}-${event.id}.${extension}` }, label));
    return href;
  }

  try {
    const picture = event.snapshot && make("img", { src: await load(event.snapshot, "Save picture", "jpg"), alt: "The event's picture" });
    if (picture) screen.replaceChildren(picture);
    if (event.crop) await load(event.crop, "Save crop", "crop.jpg");
    if (!event.clip) return;
    const src = await load(event.clip, "Save clip", "mp4");
    const onerror = () => screen.replaceChildren(picture ?? "", text("p.quiet", "This browser cannot play the camera's format. Save the clip to watch it."));
    screen.replaceChildren(make("video", { src, onerror, controls: true, autoplay: true, muted: true, loop: true }));
  } catch (error) {
    screen.replaceChildren(text("p.error", `It could not be loaded: ${error.message}`));
  }
}

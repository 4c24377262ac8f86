// What the pages of one camera share: its heading with their tabs, and its large live picture.

import { repeat } from "../core/api.js";
import { badge, fill, link, make, text } from "../core/dom.js";
import { address, currentRoute } from "../core/router.js";
import { may, streamNamed } from "../core/status.js";
import { condition } from "../core/words.js";
import { Viewer } from "./viewer.js";

const RETRY_MS = 200;

export function cameraHead(name) {
  const tab = (words, path) => make("a", { href: address(path, { name }), ariaCurrent: path === currentRoute().path ? "page" : null }, words);
  const tabs = may("pictures") && make("nav.tabs", { ariaLabel: "Camera" }, tab("Live", "/camera"), tab("Rules", "/camera/rules"), tab("Settings", "/camera/settings"));
  const state = make("span");
  return {
    element: make("div.head", {}, link("Cameras", "#/", "a.back"), text("h1", name), state, tabs),
    update: () => fill(state, streamNamed(name) && badge(condition(streamNamed(name)))),
  };
}

export function liveViewer(signal, layers) {
  const viewer = new Viewer(signal, layers, { isLarge: true });
  repeat(signal, () => viewer.advance(signal), (wasShown) => (wasShown ? 0 : RETRY_MS));
  return viewer;
}

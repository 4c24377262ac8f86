// An event's clip, with a mark at the event's moment.

import { getBlob } from "../core/api.js";
import { blobAddress, button, make, text } from "../core/dom.js";

/** The clip starts to play this long before its event. */
const LEAD_SECONDS = 2;

function timeline(video, offset) {
  const percent = (seconds) => `${Math.min(100, (100 * seconds) / video.duration)}%`;
  const played = make("span.played");
  const mark = button("Event", () => {
    video.pause();
    video.currentTime = offset;
  }, "button.mark");
  mark.ariaLabel = "Go to the moment of the event";
  video.addEventListener("timeupdate", () => (played.style.width = percent(video.currentTime)));
  video.addEventListener("loadedmetadata", () => {
    mark.style.left = percent(offset);
    video.currentTime = Math.max(0, offset - LEAD_SECONDS);
  });
  return make("div.timeline", {}, played, mark);
}

export async function clipPlayer({ clip, clip_offset_seconds: offset }, signal) {
  const src = blobAddress(await getBlob(clip, {}, signal), signal);
  const video = make("video", { src, controls: true, autoplay: true, muted: true, loop: true, playsInline: true });
  const player = make("div.player", {}, video, offset !== undefined && timeline(video, offset));
  video.onerror = () => player.replaceChildren(text("p.quiet", "This browser cannot play the camera's format. Save the clip to watch it."));
  return player;
}

// Draws overlays on an image. Each function takes a pen: the canvas context, and its size in CSS
// pixels.

import { attributesOf } from "../core/words.js";

const SHAPE_COLOURS = { lines: "#ffc94d", zones: "#6cb6ff", ignore: "#a3adba", masks: "#d2a8ff", ground: "#7ee787" };
const CORNER = "#7dff8a";
const MASK = "#ff3d8b";
const INK = "#0b0f14";

/** Equally light colours. Steps of the golden angle keep the hues of consecutive tracks far apart. */
const trackColour = (track) => `oklch(0.82 0.16 ${(track * 137.5) % 360})`;

const inPixels = ({ width, height }, points) => points.map(([x, y]) => [x * width, y * height]);

function trace({ context }, points, colour, isArea = false) {
  context.beginPath();
  for (const [x, y] of points) context.lineTo(x, y);
  if (isArea) {
    context.closePath();
    context.fillStyle = `${colour}26`;
    context.fill("evenodd");
  }
  context.strokeStyle = colour;
  context.stroke();
}

/** Draws a caption with its lower left corner at `x` and `y`, moved inside the image if necessary. */
function tag({ context, width, height, fontSize }, words, [x, y], colour) {
  const [padding, tall] = [fontSize / 2 - 1, fontSize * 1.5];
  const span = context.measureText(words).width + 2 * padding;
  const [left, top] = [Math.max(0, Math.min(x, width - span)), Math.max(0, Math.min(y, height) - tall - 1)];
  context.fillStyle = colour;
  context.beginPath();
  context.roundRect(left, top, span, tall, 4);
  context.fill();
  context.fillStyle = INK;
  context.fillText(words, left + padding, top + fontSize * 1.1);
}

const step = ([x, y], length, angle) => [x + length * Math.cos(angle), y + length * Math.sin(angle)];

function arrow(pen, from, tip, colour, headLength) {
  const back = Math.atan2(from[1] - tip[1], from[0] - tip[0]);
  trace(pen, [from, tip, step(tip, headLength, back + 0.6), tip, step(tip, headLength, back - 0.6)], colour);
}

/** Draws an arrow across a line's first segment, in the direction of "in". */
function inwardArrow(pen, [[x0, y0], [x1, y1]], colour) {
  const middle = [(x0 + x1) / 2, (y0 + y1) / 2];
  arrow(pen, middle, step(middle, pen.isSmall ? 18 : 26, Math.atan2(x0 - x1, y1 - y0)), colour, 8);
}

export function drawPicture({ context, width, height }, picture, opacity) {
  context.globalAlpha = opacity;
  context.drawImage(picture, 0, 0, width, height);
  context.globalAlpha = 1;
}

/** Each shape has a `kind`, a `name` and `points`, and may have a `direction` or be `isSelected`. */
export function drawShapes(pen, shapes) {
  const { lineWidth } = pen.context;
  for (const { kind, name, points, direction, isSelected } of shapes) {
    const [corners, colour] = [inPixels(pen, points), SHAPE_COLOURS[kind]];
    if (corners.length === 0) continue;
    pen.context.lineWidth = isSelected ? lineWidth * 1.6 : lineWidth;
    // The shadow keeps the light colours visible on a light picture.
    Object.assign(pen.context, { shadowColor: INK, shadowOffsetX: devicePixelRatio, shadowOffsetY: devicePixelRatio });
    trace(pen, corners, colour, kind !== "lines");
    if (kind === "lines" && corners.length > 1) inwardArrow(pen, corners, colour);
    if (direction) arrow(pen, ...inPixels(pen, direction), colour, 20);
    pen.context.shadowColor = "transparent";
    // A selected shape has a handle on its first point.
    const gap = isSelected ? 9 : 0;
    tag(pen, name, [corners[0][0] + gap, corners[0][1] - gap], colour);
  }
  pen.context.lineWidth = lineWidth;
}

export function drawBoxes(pen, frame) {
  const scale = pen.width / frame.width;
  for (const object of frame.objects) {
    const { track, label, box, speed_kmh: speed } = object;
    const [x, y, width, height] = box.map((value) => value * scale);
    pen.context.strokeStyle = trackColour(track);
    pen.context.beginPath();
    pen.context.roundRect(x, y, width, height, 3);
    pen.context.stroke();
    const details = [`${label} #${track}`, ...attributesOf(object), speed !== undefined && `${Math.round(speed)} km/h`];
    tag(pen, pen.isSmall ? label : details.filter(Boolean).join(" · "), [x - 1, y - 1], trackColour(track));
  }
}

/** `trails` maps a track to its positions, in fractions of the image, oldest first. */
export function drawTrails(pen, trails) {
  for (const [track, positions] of trails) {
    const points = inPixels(pen, positions);
    for (let end = 2; end <= points.length; end += 1) {
      pen.context.globalAlpha = end / points.length;
      trace(pen, points.slice(end - 2, end), trackColour(track));
    }
  }
  pen.context.globalAlpha = 1;
}

export function drawCorners({ context, width }, frame, corners) {
  const scale = width / frame.width;
  context.fillStyle = CORNER;
  for (const [x, y] of corners) context.fillRect(x * scale - 2, y * scale - 2, 4, 4);
}

/** Blends in an image in screen mode, which leaves its black parts transparent. */
export function drawScreenBlend({ context, width, height }, image) {
  context.globalCompositeOperation = "screen";
  context.drawImage(image, 0, 0, width, height);
  context.globalCompositeOperation = "source-over";
}

export function drawMask(pen, mask) {
  const tinted = new OffscreenCanvas(mask.width, mask.height).getContext("2d");
  tinted.drawImage(mask, 0, 0);
  tinted.globalCompositeOperation = "multiply";
  tinted.fillStyle = MASK;
  tinted.fillRect(0, 0, mask.width, mask.height);
  drawScreenBlend(pen, tinted.canvas);
}

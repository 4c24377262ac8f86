// Draws overlays on an image. Each function takes a pen: the canvas context, and its size in CSS
// pixels.

const LINE = "#ffc94d";
const ZONE = "#6cb6ff";
const IGNORED = "#a3adba";
const DRAFT = "#ffffff";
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
function tag({ context, width, height, isSmall }, words, [x, y], colour) {
  if (isSmall) return;
  const span = context.measureText(words).width + 12;
  const [left, top] = [Math.max(0, Math.min(x, width - span)), Math.max(0, Math.min(y, height) - 20)];
  context.fillStyle = colour;
  context.beginPath();
  context.roundRect(left, top, span, 19, 4);
  context.fill();
  context.fillStyle = INK;
  context.fillText(words, left + 6, top + 14);
}

/** Draws the line, and an arrow in the direction of "in". */
function line(pen, points, colour) {
  trace(pen, points, colour);
  if (points.length < 2 || pen.isSmall) return;
  const [[x0, y0], [x1, y1]] = points;
  const angle = Math.atan2(x0 - x1, y1 - y0);
  const step = ([x, y], length, turn = 0) => [x + length * Math.cos(angle + turn), y + length * Math.sin(angle + turn)];
  const middle = [(x0 + x1) / 2, (y0 + y1) / 2];
  const tip = step(middle, 24);
  trace(pen, [middle, tip, step(tip, -8, 0.6), tip, step(tip, -8, -0.6)], colour);
}

export function drawRules(pen, { lines, zones, ignore }) {
  for (const [areas, colour] of [[ignore, IGNORED], [zones, ZONE]]) {
    for (const { name, points } of areas) {
      trace(pen, inPixels(pen, points), colour, true);
      tag(pen, name, inPixels(pen, points)[0], colour);
    }
  }
  for (const { name, points } of lines) {
    line(pen, inPixels(pen, points), LINE);
    tag(pen, name, inPixels(pen, points)[0], LINE);
  }
}

export function drawBoxes(pen, frame) {
  const scale = pen.width / frame.width;
  for (const { track, label, box } of frame.objects) {
    const [x, y, width, height] = box.map((value) => value * scale);
    pen.context.strokeStyle = trackColour(track);
    pen.context.beginPath();
    pen.context.roundRect(x, y, width, height, 3);
    pen.context.stroke();
    tag(pen, `${label} #${track}`, [x - 1, y - 1], trackColour(track));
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

export function drawDraft(pen, { kind, points }) {
  const corners = inPixels(pen, points);
  if (kind === "lines") line(pen, corners, DRAFT);
  else trace(pen, corners, DRAFT, true);
  pen.context.fillStyle = INK;
  for (const [x, y] of corners) {
    pen.context.beginPath();
    pen.context.arc(x, y, 5, 0, 2 * Math.PI);
    pen.context.fill();
    pen.context.stroke();
  }
}

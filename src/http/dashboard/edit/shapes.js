// The shapes of a camera's draft: its lines, zones, ignored regions, privacy masks and ground points.

import { SHAPE_TABLES } from "./draft.js";
import { valueAt } from "./merge.js";

/** Drawing ends by itself at `complete` points. */
export const KINDS = {
  lines: { noun: "line", stem: "line", least: 2, complete: 2, about: "It counts what crosses it. A crossing in the arrow's direction is “in”." },
  zones: { noun: "zone", stem: "zone", least: 3, about: "It reports what enters, stays and leaves." },
  ignore: { noun: "ignored region", stem: "ignored", least: 3, about: "Objects in it are not tracked, but can still be seen." },
  masks: { noun: "privacy mask", stem: "mask", least: 3, about: "Once it is saved, the area is black in every new picture and clip." },
  ground: { noun: "ground points", least: 4, complete: 4, about: "Marks on flat ground, and where each lies in metres. They give objects a speed." },
};

export const pathOf = ({ kind, name }) => (kind === "ground" ? [kind] : [kind, name]);

/** Each has its `kind`, `name`, `points` and `direction`, and says if it `isLocked`. */
export function shapesOf(draft) {
  const names = (kind) => new Set([draft.info.inherited?.[kind], draft.value[kind]].flatMap((table) => Object.keys(table ?? {})));
  const named = SHAPE_TABLES.flatMap((kind) => [...names(kind)].map((name) => ({ kind, name })));
  return [...named, { kind: "ground", name: "ground" }].flatMap((shape) => {
    const path = pathOf(shape);
    const [points, direction] = ["points", "direction"].map((key) => draft.effective([...path, key]));
    const isInherited = valueAt(draft.info.inherited, path) !== undefined;
    const isLocked = draft.isFixed(path) || !draft.get([...path, "points"]);
    return points ? [{ ...shape, points, direction, isInherited, isLocked }] : [];
  });
}

export function freeName(draft, kind) {
  if (kind === "ground") return kind;
  for (let number = 1; ; number += 1) {
    const name = `${KINDS[kind].stem}-${number}`;
    if (!draft.effective([kind, name])) return name;
  }
}

/** A ground point has its metres at the same index. */
export function splicePoints(draft, shape, at, removed, ...added) {
  const path = pathOf(shape);
  const splice = (key, items) => draft.set([...path, key], draft.get([...path, key]).toSpliced(at, removed, ...items));
  if (shape.kind === "ground") splice("metres", added.map(() => [null, null]));
  splice("points", added);
}

export const clamp = (fraction) => Math.round(Math.min(1, Math.max(0, fraction)) * 1000) / 1000;

/** A shape's edges, each with the index of its first point. */
export function edgesOf({ kind, points }) {
  const count = kind === "lines" || points.length < 3 ? points.length - 1 : points.length;
  return points.slice(0, Math.max(0, count)).map((from, at) => ({ at, from, to: points[(at + 1) % points.length] }));
}

function isInside(shape, [x, y]) {
  const crosses = ({ from: [x0, y0], to: [x1, y1] }) => y0 > y !== y1 > y && x < x0 + ((y - y0) * (x1 - x0)) / (y1 - y0);
  return shape.kind !== "lines" && edgesOf(shape).filter(crosses).length % 2 === 1;
}

function distanceTo({ from, to }, point, [width, height]) {
  const [[dx, dy], [px, py]] = [to, point].map(([x, y]) => [(x - from[0]) * width, (y - from[1]) * height]);
  const along = Math.min(1, Math.max(0, (px * dx + py * dy) / (dx * dx + dy * dy || 1)));
  return Math.hypot(px - along * dx, py - along * dy);
}

/** The shape at `point` of a picture of `size`: one with an edge within `reach` pixels, or else one around it. */
export function shapeAt(shapes, point, size, reach) {
  const around = shapes.filter((shape) => isInside(shape, point));
  return shapes.find((shape) => edgesOf(shape).some((edge) => distanceTo(edge, point, size) < reach)) ?? around.find(({ isSelected }) => isSelected) ?? around[0];
}

// Validates a drawn line or area, and formats it as TOML for the config.

const key = (name) => (/^[\w-]+$/.test(name) ? name : JSON.stringify(name).replaceAll("\x7f", "\\u007f"));

const number = (value) => (Number.isInteger(value) ? value.toFixed(1) : String(value));

/** Why sightd would refuse the shape, or null. */
export function shapeError({ kind, points }) {
  const distinct = [...new Map(points.map((point) => [String(point), point])).values()];
  if (kind === "lines") return distinct.length < 2 ? "A line takes two points or more." : null;
  if (distinct.length < 3) return "An area takes three points or more.";
  const [[x0, y0], [x1, y1]] = distinct;
  const isFlat = distinct.every(([x, y]) => Math.abs((x1 - x0) * (y - y0) - (y1 - y0) * (x - x0)) < 5e-7);
  return isFlat ? "These points enclose nothing." : null;
}

export function toToml(stream, name, { kind, points }) {
  const pairs = points.map((point) => `[${point.map(number).join(", ")}]`);
  return `[streams.${key(stream)}.${kind}.${key(name)}]\npoints = [${pairs.join(", ")}]\n`;
}

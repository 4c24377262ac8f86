// Formats a shape as TOML, for a user who keeps rules in the config files.

/** A JSON string is a TOML string, except that TOML also escapes DEL. */
const string = (words) => JSON.stringify(words).replaceAll("\x7f", "\\u007f");

const key = (name) => (/^[\w-]+$/.test(name) ? name : string(name));

const pair = ([name, content]) => `${key(name)} = ${value(content)}`;

function value(content) {
  if (Array.isArray(content)) return `[${content.map(value).join(", ")}]`;
  if (typeof content === "string") return string(content);
  return typeof content === "object" && content !== null ? `{ ${Object.entries(content).map(pair).join(", ")} }` : String(content ?? "nan");
}

/** `path` is the table's, such as ["streams", "gate", "lines", "door"]. */
export const toToml = (path, table) => [`[${path.map(key).join(".")}]`, ...Object.entries(table).map(pair), ""].join("\n");

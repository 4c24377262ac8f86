// Paths into JSON values, and a three-way merge of them. Keys are users' text, such as
// "__proto__", so only own properties count.

const isTable = (value) => typeof value === "object" && value !== null && !Array.isArray(value);

export const valueAt = (root, path) => path.reduce((value, key) => (value != null && Object.hasOwn(value, key) ? value[key] : undefined), root);

/** Makes the tables on the way. With `undefined`, it removes the key. */
export function setAt(root, [key, ...rest], value) {
  const define = (content) => Object.defineProperty(root, key, { value: content, enumerable: true, writable: true, configurable: true });
  if (rest.length === 0) return void (value === undefined ? delete root[key] : define(value));
  if (valueAt(root, [key]) == null) {
    if (value === undefined) return;
    define({});
  }
  setAt(root[key], rest, value);
}

const keysOf = (...tables) => [...new Set(tables.flatMap((table) => Object.keys(table)))];

/** The paths at which two values differ. Lists count as one value. */
export function differences(a, b, path = []) {
  if (isTable(a) && isTable(b)) return keysOf(a, b).flatMap((key) => differences(valueAt(a, [key]), valueAt(b, [key]), [...path, key]));
  const isSameList = Array.isArray(a) && Array.isArray(b) && a.length === b.length && a.every((item, at) => isSame(item, b[at]));
  return isSameList || (a ?? null) === (b ?? null) ? [] : [path];
}

export const isSame = (a, b) => differences(a, b).length === 0;

/** Both sides' changes to `base`. Where they clash, `mine` stays, and the path is added to `clashes`. */
export function merge(base, mine, theirs, clashes, path = []) {
  if (isSame(mine, base)) return structuredClone(theirs);
  if (isSame(theirs, base) || isSame(theirs, mine)) return mine;
  // The ground's two lists only make sense together.
  if (!isTable(mine) || !isTable(theirs) || path.join() === "ground") {
    clashes.push(path);
    return mine;
  }
  const merged = keysOf(mine, theirs).map((key) => [key, merge(...[base, mine, theirs].map((side) => valueAt(side, [key])), clashes, [...path, key])]);
  return Object.fromEntries(merged.filter(([, value]) => value !== undefined));
}

// A camera's or an alert's keys while they are edited. A draft outlives its page, so leaving the
// page, or a conflict with another editor, loses no work.

import { LONG_TIMEOUT_MS, request } from "../core/api.js";
import { address } from "../core/router.js";
import { may } from "../core/status.js";
import { differences, isSame, merge, setAt, valueAt } from "./merge.js";

/** A stream's tables of named shapes. */
export const SHAPE_TABLES = ["lines", "zones", "ignore", "masks"];

const KINDS = {
  streams: {
    noun: "camera",
    newPath: "/camera/new",
    normalise: (keys) => ({ ...Object.fromEntries(SHAPE_TABLES.map((table) => [table, {}])), ...keys }),
  },
  alerts: {
    noun: "alert",
    newPath: "/alert",
    normalise: (keys) => (keys.schedule ? { ...keys, schedule: [keys.schedule].flat() } : keys),
  },
};

const drafts = new Map();

export const unsavedDrafts = () => (may("write") ? [...drafts.values()].filter((draft) => draft.isChanged) : []);

addEventListener("beforeunload", (event) => unsavedDrafts().length > 0 && event.preventDefault());

export class Draft {
  /** The keys as sightd last gave them. */
  base = null;
  /** The keys as edited. A new camera or alert also has its `name` here. */
  value = null;
  info = {};
  /** After a refused save: the paths that the other editor `changed`, and the `clashes` with this draft. */
  conflict = null;
  isOpen = false;
  /** The page on which it was last edited. */
  href;
  onChange = () => {};
  #etag = null;
  /** The latest save, which goes on when its page is left. */
  #saving = null;

  /** `section` is "streams" or "alerts". Without a `name`, the draft is of a new one. */
  static of(section, name) {
    const key = JSON.stringify([section, name]);
    if (!drafts.has(key)) drafts.set(key, new Draft(section, name));
    return drafts.get(key);
  }

  constructor(section, name) {
    Object.assign(this, { section, name, noun: KINDS[section].noun, href: address(KINDS[section].newPath) });
    this.title = name ?? `a new ${this.noun}`;
    if (!name) this.#reset({});
  }

  get isChanged() {
    return !isSame(this.value, this.base);
  }

  get(path) {
    return valueAt(this.value, path) ?? undefined;
  }

  /** Its own value, or else that of `[defaults]`. */
  effective(path) {
    return this.get(path) ?? valueAt(this.info.inherited, path);
  }

  set(path, value) {
    setAt(this.value, path, value);
    this.onChange();
  }

  /** Whether only a config file can change it. */
  isFixed(path) {
    return path.some((_, at) => this.info.fixed?.includes(path.slice(0, at + 1).join(".")));
  }

  #path(name = this.name) {
    return `/api/v1/${this.section}/${encodeURIComponent(name)}`;
  }

  #reset(keys) {
    this.base = KINDS[this.section].normalise(keys);
    this.discard();
  }

  discard() {
    this.value = structuredClone(this.base);
    this.conflict = null;
  }

  async #take(response) {
    const { info, ...keys } = await response.json();
    this.info = info;
    this.#etag = info.etag;
    this.#reset(keys);
  }

  /** Fetches the present keys, unless there are edits to keep. It waits for a save, whose answer would replace new edits. */
  async load(signal) {
    await Promise.allSettled([this.#saving]);
    if (this.name && !this.isChanged) await this.#take(await request(this.#path(), { signal }));
  }

  /** The edited keys, with null for each that was removed, since a file's key that is left out stays. */
  get body() {
    const { name: _, ...body } = structuredClone(this.value);
    const rules = SHAPE_TABLES.flatMap((table) => Object.keys(this.base[table] ?? {}).map((rule) => [table, rule]));
    for (const path of [...Object.keys(this.base).map((key) => [key]), ...rules]) if (valueAt(body, path) === undefined) setAt(body, path, null);
    return body;
  }

  /** Returns the name under which it was saved, or null after a `conflict`. */
  save() {
    this.#saving = this.#put();
    return this.#saving;
  }

  async #put() {
    const name = this.name ?? this.value.name;
    const headers = this.name ? { "If-Match": this.#etag } : { "If-None-Match": "*" };
    try {
      const response = await request(this.#path(name), { method: "PUT", json: this.body, headers, timeoutMs: LONG_TIMEOUT_MS });
      if (this.name) await this.#take(response);
      else this.discard();
      return name;
    } catch (error) {
      const isTaken = !this.name && [409, 412].includes(error.status);
      if (isTaken) error.errors = [{ section: this.section, name, field: "name", message: `another ${this.noun} has this name` }];
      if (isTaken || error.status !== 412) throw error;
      await this.#rebase();
      return null;
    }
  }

  /** Puts the edits on top of what another editor has saved. */
  async #rebase() {
    const response = await request(this.#path()).catch((error) => {
      throw error.status === 404 ? Object.assign(error, { message: `someone has deleted this ${this.noun} meanwhile`, errors: [] }) : error;
    });
    const { base, value } = this;
    await this.#take(response);
    const clashes = [];
    this.value = merge(base, value, this.base, clashes);
    this.conflict = { changed: differences(base, this.base), clashes };
  }

  /** Removes all that the API has stored. What a file defines stays. */
  async remove() {
    await request(this.#path(), { method: "DELETE", headers: { "If-Match": this.#etag }, timeoutMs: LONG_TIMEOUT_MS });
    this.discard();
  }
}

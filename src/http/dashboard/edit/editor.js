// The form around a draft: it loads, saves and discards it, and shows errors and conflicts.

import { button, callout, confirmAction, fill, make, prose, text, tools } from "../core/dom.js";
import { failure, howToWrite } from "../core/notices.js";
import { loadChoices, may, refreshStatus } from "../core/status.js";
import { capitalise } from "../core/words.js";
import { clearErrors, showError } from "./fields.js";
import { valueAt } from "./merge.js";

/** A save that takes longer than this is probably loading a model. */
const SLOW_SAVE_MS = 4000;
const MAX_VALUE_LENGTH = 70;

const pathWords = (path) => path.join(" › ");

function valueWords(value) {
  const words = value == null ? "removed" : JSON.stringify(value);
  return words.length > MAX_VALUE_LENGTH ? `${words.slice(0, MAX_VALUE_LENGTH)}…` : words;
}

/** An error of a whole table may start with the key that causes it. One of no key may be about the name. */
function fieldOf({ field, message }) {
  const [, key] = message.match(/^`(\w+)`/) ?? [];
  return [field, key].filter(Boolean).join(".") || (/\bname\b/.test(message) ? "name" : "");
}

/** An error that no control shows. One that is not the draft's own is of something that depends on it. */
function errorWords({ section, name, field, message }, isOwn) {
  const noun = { streams: "camera", alerts: "alert" }[section];
  if (!isOwn && noun && name) return `the ${noun} ${name} would break, so change it first (${message})`;
  return `${[section, name, field].filter(Boolean).join(".")}: ${message}`;
}

function conflictNotice(draft, rebuild) {
  const { changed, clashes } = draft.conflict;
  const clash = (path) => {
    const [mine, theirs] = [draft.get(path), valueAt(draft.base, path)];
    const settle = () => {
      clashes.splice(clashes.indexOf(path), 1);
      rebuild();
    };
    const takeTheirs = () => {
      draft.set(path, structuredClone(theirs));
      settle();
    };
    const choices = tools(button("Keep mine", settle), button("Take theirs", takeTheirs));
    return make("div.clash", {}, text("strong", pathWords(path)), text("p", `Yours: ${valueWords(mine)}`), text("p", `Theirs: ${valueWords(theirs)}`), choices);
  };
  const notice = callout(
    "warn",
    text("strong", `Someone else changed this ${draft.noun} while you were editing. Your changes are not saved yet.`),
    changed.length > 0 && text("p", `They changed: ${changed.map(pathWords).join(", ")}.`),
    text("p", clashes.length > 0 ? "You both changed what is listed here. Choose for each, then save again." : "The form now has their changes and yours. Check it, then save again."),
    ...clashes.map(clash),
  );
  return Object.assign(notice, { role: "alert", tabIndex: -1 });
}

/** Says which source wins for a camera that a config file defines. */
export function sourceNotice({ info }) {
  if (info.defined_by !== "file") return null;
  const overrides = info.overrides ?? [];
  return callout(
    "idle",
    make("p", {}, make("strong", {}, "This camera is defined in ", info.file ? text("code", info.file) : "a config file", "."), " What you save here wins over the file, except for the connection, the rotation and the file's privacy masks. The file is never rewritten."),
    overrides.length > 0 && text("p", `Saved here, and in force instead of the file: ${overrides.join(", ")}.`),
  );
}

/**
 * `view` has:
 * - `build()`, which makes the content for the draft as it is now;
 * - optionally `changed()`, called after each edit, `reveal(field)`, which brings the control of a
 *   wrong field into the page, `saved(name)`, and `isReadOnly()`.
 */
export function editor(signal, draft, view) {
  const [notices, content, state] = [make("div.stack"), make("div"), make("p", { role: "status" })];
  const save = make("button.primary", {}, draft.name ? "Save" : `Add ${draft.noun}`);
  const discard = button("Discard", () => {
    draft.discard();
    // What another editor saved meanwhile comes in too.
    load();
  });
  const bar = make("div.save-bar", { hidden: true }, state, tools(discard, save));
  const form = make("form.editor", {}, notices, content, bar);

  function say(words, tone = "quiet") {
    fill(state, prose(words, `span.${tone}`));
  }
  function changed() {
    say(draft.isChanged ? "Unsaved changes" : "No changes");
    discard.disabled = !draft.isChanged;
    view.changed?.();
  }
  /** The control in the same position gets the focus, and the same sections are open, since the old ones are gone. */
  function rebuild() {
    const focused = [...form.elements].indexOf(document.activeElement);
    const opened = [...form.querySelectorAll("details[open] > summary")].map(({ textContent }) => textContent);
    const problem = draft.info.problem && callout("bad", text("strong", "What was saved here has an error."), prose(capitalise(draft.info.problem)));
    notices.replaceChildren(...[draft.conflict && conflictNotice(draft, rebuild), problem, !may("write") && howToWrite()].filter(Boolean));
    content.replaceChildren(view.build());
    bar.hidden = !may("write") || Boolean(view.isReadOnly?.());
    changed();
    for (const summary of form.querySelectorAll("summary")) summary.parentElement.open ||= opened.includes(summary.textContent);
    form.elements[focused]?.focus({ preventScroll: true });
  }
  async function load() {
    try {
      await Promise.all([draft.load(signal), loadChoices()]);
      if (!signal.aborted) rebuild();
    } catch (error) {
      fill(content, failure(error.status === 404 ? `No such ${draft.noun}` : "It could not be loaded", error));
    }
  }

  /** Shows a refusal at its fields, and whatever has no field in the bar. */
  function showRefusal({ errors = [], message, status }, lead = "Not saved") {
    clearErrors(form);
    const isOwn = (error) => error.section === draft.section && (!draft.name || error.name === draft.name);
    const first = errors.find(isOwn);
    if (first) view.reveal?.(fieldOf(first));
    const places = errors.map((error) => isOwn(error) && showError(content, fieldOf(error), error.message));
    const unplaced = errors.filter((_, at) => !places[at]).map((error) => errorWords(error, isOwn(error)));
    const reason = errors.length === 0 ? message : unplaced.join("; ") || "see the marked field";
    say(status ? `${lead}: ${reason}` : "sightd did not answer, so it may not have the change. Your edits are still here.", "error");
    const place = places.find(Boolean);
    place?.scrollIntoView({ block: "center" });
    place?.querySelector("[aria-invalid]")?.focus({ preventScroll: true });
  }

  /** Edits are held off until the status shows the result of `work`, since its answer replaces the draft. */
  async function exclusively(words, work) {
    const focused = document.activeElement;
    say(words);
    const slow = setTimeout(() => say(`${words} A model that is new here is downloaded first, which can take minutes.`), SLOW_SAVE_MS);
    content.inert = save.disabled = discard.disabled = true;
    try {
      const result = await work();
      clearTimeout(slow);
      await refreshStatus();
      return result;
    } finally {
      clearTimeout(slow);
      content.inert = save.disabled = false;
      discard.disabled = !draft.isChanged;
      focused.focus({ preventScroll: true });
    }
  }

  async function submit() {
    if (draft.conflict?.clashes.length > 0) return notices.firstChild.focus();
    if (draft.name && !draft.isChanged) return say("There is nothing to save.");
    const name = await exclusively("Saving…", () => draft.save());
    if (signal.aborted) return;
    rebuild();
    if (!name) {
      say("Not saved: someone else made a change.", "error");
      return notices.firstChild.focus();
    }
    say("Saved, and in force.", "good");
    view.saved?.(name);
  }

  /** Asks, removes what the API has stored, and calls `then`, or else loads what is left. */
  async function remove(question, consequence, action, then = load) {
    if (!(await confirmAction(question, consequence, action))) return;
    try {
      await exclusively("Working…", () => draft.remove());
      if (!signal.aborted) then();
    } catch (error) {
      if (error.status !== 412) return showRefusal(error, "Not done");
      await load();
      say(`Not done: someone else has just changed this ${draft.noun}.`, "error");
    }
  }

  form.onsubmit = (event) => {
    event.preventDefault();
    if (!bar.hidden) submit().catch(showRefusal);
  };
  form.addEventListener("invalid", ({ target }) => target.closest("details")?.setAttribute("open", ""), true);
  Object.assign(draft, { isOpen: true, href: location.hash, onChange: changed });
  signal.addEventListener("abort", () => (draft.isOpen = false));
  content.append(text("p.quiet", "Loading…"));
  load();
  return { element: form, rebuild, remove, showRefusal };
}

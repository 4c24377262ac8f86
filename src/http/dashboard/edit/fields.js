// Form controls that are bound to a path in a draft. An empty control removes its key.

import { button, make, prose, suggestionsFor, text, uniqueId } from "../core/dom.js";
import { capitalise } from "../core/words.js";
import { valueAt } from "./merge.js";

const FIXED_HINT = "Only its config file can change this.";
/** A list of names offers this many of its suggestions as buttons. */
const QUICK_CHOICES = 6;

/** Marks `element` as the place where the errors of `path` are shown. */
export function placeOf(path, element) {
  element.dataset.path = path.join(".");
  return element;
}

export function clearErrors(root) {
  for (const message of root.querySelectorAll(".field-error")) message.remove();
  for (const control of root.querySelectorAll("[aria-invalid]")) control.ariaInvalid = null;
}

/** Whether the API's `field`, such as "lines.door.points[2]", is at or below the dotted `path`. */
export const isWithin = (field, path) => field === path || [".", "["].some((next) => field.startsWith(path + next));

/** Shows `message` at the control for `field`, and returns that control's place, if there is one. */
export function showError(root, field, message) {
  const places = [...root.querySelectorAll("[data-path]")].filter((place) => !place.closest("[hidden]") && isWithin(field, place.dataset.path));
  const place = places.toSorted((a, b) => b.dataset.path.length - a.dataset.path.length)[0];
  if (!place) return null;
  const shown = Object.assign(place.appendChild(prose(capitalise(message), "p.field-error")), { id: uniqueId(), role: "alert" });
  place.closest("details")?.setAttribute("open", "");
  const control = place.matches(".field") && place.querySelector("input, select");
  if (control) {
    control.ariaInvalid = true;
    control.setAttribute("aria-errormessage", shown.id);
    control.addEventListener("input", () => clearErrors(place), { once: true });
  }
  return place;
}

export const row = (...fields) => make("div.row", {}, ...fields);

export const more = (summary, ...fields) => make("details.more-fields", {}, text("summary", summary), make("div.stack", {}, ...fields));

export class Fields {
  #draft;

  constructor(draft) {
    this.#draft = draft;
  }

  #inherited(path) {
    return valueAt(this.#draft.info.inherited, path);
  }

  #field(path, label, control, hint, content = control) {
    control.id = uniqueId();
    control.disabled = this.#draft.isFixed(path);
    const words = control.disabled ? FIXED_HINT : hint;
    const note = words && make("small.quiet", { id: uniqueId() }, words);
    if (note) control.setAttribute("aria-describedby", note.id);
    return placeOf(path, make("div.field", {}, make("label", { htmlFor: control.id }, label), content, note));
  }

  /** `properties` are those of the input, such as its `type` and `placeholder`. */
  input(path, label, { hint, ...properties } = {}) {
    const input = make("input", { spellcheck: false, autocapitalize: "off", autocomplete: "off", ...properties, value: this.#draft.get(path) ?? "" });
    input.placeholder = this.#inherited(path) ?? input.placeholder;
    input.oninput = () => {
      // A password may begin or end with a space.
      const typed = input.type === "password" ? input.value : input.value.trim();
      const value = input.type === "number" ? Number(typed) : typed;
      this.#draft.set(path, typed === "" ? undefined : value);
    };
    return this.#field(path, label, input, hint);
  }

  /** The name of a new camera or alert. One of only spaces and dots would not reach sightd, since it is part of a URL. */
  name(placeholder) {
    const hint = "Letters, digits, - and _. It cannot be changed later.";
    return this.input(["name"], "Name", { required: true, maxLength: 128, pattern: ".*[^\\s.].*", title: hint, placeholder, hint });
  }

  number(path, label, properties) {
    return this.input(path, label, { type: "number", step: "any", ...properties });
  }

  /** `options` are pairs of a value and its words. The first is the default. */
  select(path, label, options, hint) {
    const [present, byDefault] = [this.#draft.effective(path), this.#inherited(path) ?? options[0][0]];
    const all = present === undefined || options.some(([value]) => value === present) ? options : [...options, [present, String(present)]];
    const select = make("select", {}, ...all.map(([value, words]) => new Option(words, value ?? "", false, value === present)));
    select.onchange = () => {
      const [value] = all[select.selectedIndex];
      this.#draft.set(path, value === byDefault && valueAt(this.#draft.base, path) == null ? undefined : value);
    };
    return this.#field(path, label, select, hint);
  }

  check(path, label, byDefault = false) {
    const box = make("input", { type: "checkbox", checked: this.#draft.effective(path) ?? byDefault, disabled: this.#draft.isFixed(path) });
    const isUnset = () => box.checked === (this.#inherited(path) ?? byDefault) && valueAt(this.#draft.base, path) == null;
    box.onchange = () => this.#draft.set(path, isUnset() ? undefined : box.checked);
    return placeOf(path, make("div.field", {}, make("label.check", {}, box, label)));
  }

  /** A list, chosen from `options`. If leaving the key out means something else than none, that is `byDefault`. */
  checks(path, label, options, { byDefault = [], hint, onChange } = {}) {
    const chosen = [this.#draft.effective(path) ?? byDefault].flat();
    const all = [...options, ...chosen.filter((value) => !options.some(([offered]) => offered === value)).map((value) => [value, value])];
    const boxes = all.map(([value]) => make("input", { type: "checkbox", value, checked: chosen.includes(value) }));
    const labels = boxes.map((box, at) => make("label.check", {}, box, all[at][1]));
    const group = make("fieldset.field", { disabled: this.#draft.isFixed(path) }, text("legend", label), make("div.checks", {}, ...labels), hint && text("small.quiet", hint));
    group.onchange = () => {
      const values = boxes.filter(({ checked }) => checked).map(({ value }) => value);
      this.#draft.set(path, values.length === 0 && (this.#inherited(path) ?? byDefault).length === 0 ? undefined : values);
      onChange?.(values);
    };
    return placeOf(path, group);
  }

  /** A list of free names. One that differs from a suggestion only in case stands for that one. */
  names(path, label, suggestions, { hint, placeholder = "", quick = suggestions, onChange } = {}) {
    const [input, chips, offers] = [make("input", { spellcheck: false, autocapitalize: "off", autocomplete: "off" }), make("span.chips"), make("div.offers")];
    const list = suggestionsFor(input);
    list.append(...suggestions.map((name) => new Option(name)));
    const chosen = () => [this.#draft.effective(path) ?? []].flat();

    const change = (names) => {
      this.#draft.set(path, names.length > 0 || this.#inherited(path) ? [...new Set(names)] : undefined);
      onChange?.(names);
      show();
    };
    const chip = (name, kind, action, names) => {
      const element = button(name, () => {
        change(names());
        input.focus();
      }, kind);
      return Object.assign(element, { ariaLabel: `${action} ${name}`, disabled: this.#draft.isFixed(path) });
    };
    function show() {
      input.placeholder = chosen().length > 0 ? "" : placeholder;
      chips.replaceChildren(...chosen().map((name) => chip(name, "button.chip.chosen", "Remove", () => chosen().filter((each) => each !== name))));
      const offered = quick.slice(0, QUICK_CHOICES).filter((name) => !chosen().includes(name));
      offers.replaceChildren(...offered.map((name) => chip(name, "button.chip.offer", "Add", () => [...chosen(), name])));
    }
    input.onchange = () => {
      const whole = input.value.trim();
      const typed = (suggestions.includes(whole) ? [whole] : whole.split(",")).map((name) => name.trim()).filter(Boolean);
      const known = (name) => (suggestions.includes(name) ? name : (suggestions.find((each) => each.toLowerCase() === name.toLowerCase()) ?? name));
      input.value = "";
      if (typed.length > 0) change([...chosen(), ...typed.map(known)]);
    };
    input.onkeydown = (event) => {
      if (event.key !== "Enter") return;
      event.preventDefault();
      input.onchange();
    };
    show();
    return this.#field(path, label, input, hint, make("div.names-field", {}, make("div.box", {}, chips, input, list), offers));
  }

  /** The `attributes` of a rule or an alert: a group of boxes for each classifier. */
  attributes(path, classifiers, onChoice) {
    const group = ({ name, classes }) => {
      const onChange = (values) => {
        if (values.length > 0) onChoice?.(name);
        else if (Object.keys(this.#draft.get(path) ?? {}).length === 0) this.#draft.set(path, undefined);
      };
      const label = `Only if ${name} is`;
      // A network of a thousand classes would fill the page with boxes.
      const isLong = classes.length > 2 * QUICK_CHOICES;
      if (!isLong) return this.checks([...path, name], label, classes.map((value) => [value, value]), { onChange });
      return this.names([...path, name], label, classes, { placeholder: "Anything", quick: [], onChange });
    };
    return classifiers.length > 0 && placeOf(path, make("div.stack", {}, ...classifiers.map(group)));
  }
}

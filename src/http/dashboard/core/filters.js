// Controls that are bound to the query of the address. Each has an `element`, `show(query)` and,
// if it offers something from the status, `update()`.

import { fill, make, suggestionsFor, text, uniqueId } from "./dom.js";
import { changeQuery } from "./router.js";
import { byName, status } from "./status.js";
import { RANGES, fromFields, toFields } from "./time.js";

const TYPING_PAUSE_MS = 250;

/** A changed filter starts again at the first page. */
const change = (changes, options) => changeQuery({ ...changes, before: null }, options);

function labelled(label, control, ...more) {
  control.id = uniqueId();
  return make("div.field", {}, make("label", { htmlFor: control.id }, label), control, ...more);
}

export const distinct = (names) => [...new Set(names)].sort(byName);

export const cameraNames = () => (status.streams ?? []).map(({ name }) => name);

export const ruleNames = () => distinct((status.streams ?? []).flatMap(({ lines, zones }) => [...lines, ...zones].map(({ name }) => name)));

export const labelNames = () => distinct([...(status.choices?.labels ?? []), ...(status.choices?.detectors ?? []).flatMap(({ labels }) => labels ?? [])]);

/** Text that differs from one of `suggest()` only in case stands for that one. */
export function textFilter(key, label, placeholder, suggest = () => []) {
  const input = make("input", { type: "search", placeholder, spellcheck: false, autocapitalize: "off" });
  const list = suggestionsFor(input);
  let [typing, shown] = [null, ""];

  function entered() {
    const [typed, known] = [input.value.trim(), suggest()];
    return known.includes(typed) ? typed : (known.find((name) => name.toLowerCase() === typed.toLowerCase()) ?? typed);
  }
  function commit() {
    if (!typing) return;
    clearTimeout(typing);
    typing = null;
    if (!input.isConnected || entered() === shown) return;
    shown = entered();
    change({ [key]: shown }, { group: key });
  }
  function show(query) {
    if ((query[key] ?? "") !== shown) input.value = shown = query[key] ?? "";
  }
  input.onfocus = () => fill(list, ...suggest().map((name) => new Option(name)));
  input.onchange = commit;
  input.oninput = () => {
    clearTimeout(typing);
    typing = setTimeout(commit, TYPING_PAUSE_MS);
  };
  return { element: labelled(label, input, list), show };
}

/** `options()` gives pairs of a value and its words. The filter is hidden while there is nothing to choose. */
export function selectFilter(key, label, options) {
  const select = make("select", { onchange: () => change({ [key]: select.value }) });
  const element = labelled(label, select);
  let chosen = "";

  function update() {
    const offered = new Map(options());
    if (!offered.has(chosen)) offered.set(chosen, chosen);
    fill(select, ...[...offered].map(([value, words]) => new Option(words, value)));
    if (select.value !== chosen) select.value = chosen;
    element.hidden = offered.size < 2;
  }
  function show(query) {
    chosen = query[key] ?? "";
    update();
  }
  return { element, show, update };
}

export function attributeFilter() {
  const pairs = () => (status.choices?.classifiers ?? []).flatMap(({ name, classes }) => classes.map((value) => [`${name}:${value}`, `${name}: ${value}`]));
  return selectFilter("attributes", "Attribute", () => [["", "Any"], ...pairs()]);
}

/** The address has an instant, so that a colleague in another time zone sees the same range. */
function instantFilter(key, label, isEnd) {
  const day = make("input", { type: "date", max: "9999-01-01", ariaLabel: `${label} date` });
  const time = make("input", { type: "time", ariaLabel: `${label} time` });
  const entered = () => fromFields(day.value, time.value, isEnd);
  const element = make("div.field.instant", {}, text("span", label), make("div", {}, day, time));
  element.onchange = () => change({ range: "custom", [key]: entered() }, { group: key });
  function show(query) {
    if (entered() !== (query[key] ?? null)) [day.value, time.value] = toFields(query[key], isEnd);
  }
  return { element, show };
}

/** `byDefault` is the range of an address that has none; without it, that is all time. */
export function rangeFilters(byDefault = "") {
  const named = Object.entries(RANGES).map(([range, [name]]) => new Option(name, range));
  const select = make("select", {}, !byDefault && new Option("Any time", ""), ...named, new Option("From … until …", "custom"));
  select.onchange = () => change({ range: select.value, since: null, until: null });
  const ends = [instantFilter("since", "From", false), instantFilter("until", "Until", true)];
  function show(query) {
    select.value = query.range ?? (query.since || query.until ? "custom" : byDefault);
    for (const { element } of ends) element.hidden = select.value !== "custom";
  }
  return [{ element: labelled("Time", select), show }, ...ends];
}

export function filterBar(...filters) {
  return {
    element: make("div.filters", { role: "search" }, ...filters.map(({ element }) => element)),
    show: (query) => filters.forEach((filter) => filter.show(query)),
    update: () => filters.forEach((filter) => filter.update?.()),
  };
}

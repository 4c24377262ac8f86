// Adds or changes an alert.

import { button, callout, link, make, panel, prose, text, tools } from "../core/dom.js";
import { cameraNames, distinct, labelNames } from "../core/filters.js";
import { address, go } from "../core/router.js";
import { may, status } from "../core/status.js";
import { timezone } from "../core/time.js";
import { EVENTS, capitalise } from "../core/words.js";
import { Draft } from "./draft.js";
import { editor } from "./editor.js";
import { Fields, more, placeOf, row } from "./fields.js";

const DAYS = ["mon", "tue", "wed", "thu", "fri", "sat", "sun"];
const TIME_OF_DAY = { pattern: "\\d\\d:\\d\\d", title: "Such as 22:00" };

const namesOf = (kind) => distinct((status.streams ?? []).flatMap((stream) => stream[kind].map(({ name }) => name)));

function which(draft, fields) {
  const types = Object.entries(EVENTS).filter(([type]) => type !== "alert").map(([type, [words]]) => [type, words]);
  const typeBoxes = fields.checks(["types"], "Types of event", types, { hint: "With none, crossings of the lines and entries into the zones raise it." });
  return panel(
    "Which events",
    fields.names(["streams"], "Cameras", cameraNames(), { placeholder: "All", hint: "In a name, * stands for any text." }),
    row(fields.names(["lines"], "Lines", namesOf("lines"), { placeholder: "All" }), fields.names(["zones"], "Zones", namesOf("zones"), { placeholder: "All" })),
    fields.names(["labels"], "Labels", labelNames(), { placeholder: "All", quick: [] }),
    fields.attributes(["attributes"], status.choices?.classifiers ?? []),
    row(fields.select(["direction"], "Direction of a crossing", [[undefined, "Both"], ["in", "In"], ["out", "Out"]]), fields.number(["min_stay_seconds"], "Least stay, in seconds", { min: 0, placeholder: "0" })),
    Object.assign(more("Other events, such as a camera going down", typeBoxes), { open: Boolean(draft.get(["types"])) }),
  );
}

function schedule(draft, fields, rebuild) {
  const windows = draft.get(["schedule"]) ?? [];
  const change = (list) => {
    draft.set(["schedule"], list.length > 0 ? list : undefined);
    rebuild();
  };
  const window = (_, at) => {
    const path = (key) => ["schedule", at, key];
    return make(
      "div.window.stack",
      {},
      row(fields.input(path("from"), "From", { ...TIME_OF_DAY, placeholder: "00:00" }), fields.input(path("to"), "To", { ...TIME_OF_DAY, placeholder: "24:00" }), fields.input(path("timezone"), "Time zone", { required: true })),
      fields.checks(path("days"), "Starting on", DAYS.map((day) => [day, capitalise(day)]), { byDefault: DAYS }),
      tools(button("Remove these hours", () => change(windows.toSpliced(at, 1)))),
    );
  };
  const add = button(windows.length > 0 ? "Add more hours" : "Limit to certain hours", () => change([...windows, { from: "22:00", to: "06:00", timezone }]));
  const element = make("div.stack", {}, windows.length === 0 && text("p.quiet", "At any time."), ...windows.map(window), tools(add));
  // An error does not say which window it is in, so only a single window can show it at its field.
  if (windows.length === 1) for (const { dataset } of element.querySelectorAll("[data-path]")) dataset.path = dataset.path.replace(".0.", ".");
  return placeOf(["schedule"], element);
}

function delivery(draft, fields) {
  const sinks = status.choices?.sinks ?? [];
  const hasSinks = sinks.length > 0 || draft.get(["to"]);
  return panel(
    "Delivery",
    hasSinks ? fields.checks(["to"], "Send to", sinks.map((name) => [name, name]), { hint: "It is always stored, and listed under Events." }) : prose("It is stored, and listed under Events. To send it to a chat or a broker, add a `[sinks.NAME]` to the config.", "p.quiet"),
    fields.number(["cooldown_seconds"], "Cooldown, in seconds", { min: 0, placeholder: "60", hint: "The least time between two alerts on one camera." }),
  );
}

function fileNotice({ file }) {
  const title = make("strong", {}, "This alert is defined in ", file ? text("code", file) : "a config file", ", and the file wins.");
  return callout("idle", title, prose("Change it there, and run `sightd reload`."));
}

export function alertPage(signal, { name }) {
  const draft = Draft.of("alerts", name);
  const fields = new Fields(draft);
  const isReadOnly = () => draft.info.defined_by === "file";
  const remove = () => form.remove(`Delete ${name}?`, "The alerts that it has raised stay.", "Delete", () => go("#/alerts"));
  const build = () =>
    make(
      "fieldset.stack",
      { disabled: !may("write") || isReadOnly() },
      isReadOnly() && fileNotice(draft.info),
      !name && make("section.panel", {}, fields.name("intruder")),
      which(draft, fields),
      panel("When", schedule(draft, fields, form.rebuild)),
      delivery(draft, fields),
      name && may("write") && !isReadOnly() && tools(button("Delete alert", remove, "button.danger")),
    );
  const form = editor(signal, draft, { build, isReadOnly, saved: () => name || go("#/alerts", { replace: true }) });
  const raised = name && link("Raised alerts", address("/events", { types: "alert", alert: name }), "a.button");
  const title = name ?? "Add an alert";
  return { title, element: make("div.narrow", {}, make("div.head", {}, link("Alerts", "#/alerts", "a.back"), text("h1", title), tools(raised)), form.element) };
}

// The form of the selected shape.

import { button, copyButton, make, text, tools, uniqueId } from "../core/dom.js";
import { distinct } from "../core/filters.js";
import { may, status } from "../core/status.js";
import { capitalise } from "../core/words.js";
import { Fields, more, placeOf, row } from "./fields.js";
import { KINDS, clamp, pathOf } from "./shapes.js";
import { toToml } from "./toml.js";

const ANCHORS = [["centre", "Its centre"], ["bottom", "Its feet or wheels"], ["top", "Its top"]];

/** The labels that the camera's detectors can report. */
function labelsOf(draft) {
  const detect = draft.effective(["detect"]) ?? [];
  const named = draft.effective(["detectors"]) ?? (detect.length > 0 ? [] : ["motion"]);
  const detectors = (status.choices?.detectors ?? []).filter(({ name }) => named.includes(name));
  return distinct([...detect, ...detectors.flatMap(({ labels }) => labels ?? [])]);
}

/** The fields are bound to the name, so they are made again by `scene.rename`, and this input stays. */
export function nameField(draft, scene) {
  const input = make("input", { id: uniqueId(), value: scene.selected().name, required: true, maxLength: 128, spellcheck: false, autocomplete: "off" });
  const problem = make("small.error");
  input.oninput = () => {
    const [{ kind, name }, typed] = [scene.selected(), input.value.trim()];
    const isTaken = typed !== name && draft.effective([kind, typed]);
    problem.textContent = isTaken ? `Another ${KINDS[kind].noun} has this name.` : "";
    input.setCustomValidity(problem.textContent);
    if (typed && !isTaken && typed !== name) scene.rename(typed);
  };
  return make("div.field", {}, make("label", { htmlFor: input.id }, "Name"), input, problem);
}

function wrongWay(draft, shape) {
  const box = make("input", { type: "checkbox", checked: Boolean(shape.direction) });
  box.onchange = () => {
    const points = draft.get([...pathOf(shape), "points"]);
    const [x, y] = [0, 1].map((axis) => points.reduce((all, point) => all + point[axis], 0) / points.length);
    draft.set([...pathOf(shape), "direction"], box.checked ? [-0.08, 0.08].map((dx) => [clamp(x + dx), clamp(y)]) : undefined);
  };
  const hint = text("small.quiet", "Drag the ends of the arrow so that it points the right way.");
  return placeOf([...pathOf(shape), "direction"], make("div.field", {}, make("label.check", {}, box, "Report objects that go the wrong way"), hint));
}

function ruleFields(draft, shape) {
  const [fields, at] = [new Fields(draft), (key) => [...pathOf(shape), key]];
  const isEvented = shape.kind !== "ignore";
  // A rule can filter only on a classifier that its camera runs.
  const runClassifier = (name) => draft.set(["classifiers"], [...new Set([...(draft.effective(["classifiers"]) ?? []), name])]);
  return [
    fields.names(at("labels"), "Labels", labelsOf(draft), { placeholder: "All" }),
    isEvented && fields.attributes(at("attributes"), status.choices?.classifiers ?? [], runClassifier),
    fields.select(at("anchor"), "The point of an object that counts", ANCHORS),
    isEvented && make("fieldset.field", {}, text("legend", "Evidence of each event"), make("div.checks", {}, fields.check(at("snapshot"), "Snapshot"), fields.check(at("clip"), "Clip"))),
    shape.kind === "zones" &&
      more(
        "Stays, speed and direction",
        fields.number(at("dwell_seconds"), "Report a stay after, in seconds", { min: 0, placeholder: "10" }),
        fields.number(at("stopped_seconds"), "Report standing still after, in seconds", { min: 0, placeholder: "Never" }),
        fields.number(at("speed_limit_kmh"), "Speed limit, in km/h", { min: 0, hint: "It needs ground points." }),
        wrongWay(draft, shape),
      ),
  ];
}

function groundFields(draft, { points }) {
  const fields = new Fields(draft);
  const metres = (at, axis) => {
    const field = fields.number(["ground", "metres", at, axis], `Point ${at + 1}: ${"xy"[axis]}, in metres`, { required: true });
    // A list keeps its length while one of its numbers is blank.
    field.addEventListener("input", () => draft.get(["ground", "metres", at, axis]) ?? draft.set(["ground", "metres", at, axis], null));
    return field;
  };
  return points.map((_, at) => row(metres(at, 0), metres(at, 1)));
}

function tomlSection(draft, shape) {
  const toml = () => toToml(["streams", draft.name, ...pathOf(shape)], draft.get(pathOf(shape)));
  const shown = make("pre.toml");
  const file = draft.info.file ? text("code", draft.info.file) : "the camera's config file";
  const advice = make("p.quiet", {}, "To keep it in a file instead, put this into ", file, ", and run ", text("code", "sightd reload"), ".");
  const section = Object.assign(more("As TOML", advice, shown, tools(copyButton("Copy TOML", toml))), { open: !may("write") });
  return { section, update: () => (shown.textContent = toml()) };
}

function actions(draft, shape, scene) {
  const swap = () => draft.set([...pathOf(shape), "points"], scene.selected().points.toReversed());
  return tools(
    shape.kind === "lines" && button("Swap in and out", swap),
    shape.points.length > KINDS[shape.kind].least && button("Remove the filled point", scene.removePoint),
    !shape.isInherited && button(`Delete ${KINDS[shape.kind].noun}`, scene.remove, "button.danger"),
  );
}

/** All but the name. `update()` follows each edit. */
export function shapeFields(draft, scene) {
  const shape = scene.selected();
  if (shape.isLocked) {
    const source = shape.isInherited ? "It comes from [defaults]" : `${capitalise(KINDS[shape.kind].noun)}s of a config file always win`;
    return { element: text("p.quiet", `${source}, so only the file can change it.`) };
  }
  const own = { masks: () => [], ground: groundFields }[shape.kind] ?? ruleFields;
  const toml = draft.info.defined_by === "file" && tomlSection(draft, shape);
  const element = make("div.stack", {}, placeOf(pathOf(shape), make("div.shape-errors")), ...own(draft, shape), toml.section, actions(draft, shape, scene));
  return { element, update: toml.update };
}

// Adds a camera, or changes its connection and what it detects.

import { button, link, make, panel, text, tools } from "../core/dom.js";
import { address, go } from "../core/router.js";
import { may, status, streamNamed } from "../core/status.js";
import { capitalise, spaced } from "../core/words.js";
import { cameraHead } from "../live/camera-head.js";
import { connectionTest } from "./connection-test.js";
import { Draft } from "./draft.js";
import { editor, sourceNotice } from "./editor.js";
import { Fields, clearErrors, more, row } from "./fields.js";

const COMMON_LABELS = ["person", "car", "truck", "bicycle", "dog", "cat"];
const CONDITIONS = ["covered", "out_of_focus", "moved", "frozen"];
const ROTATIONS = [[0, "None"], [90, "90° clockwise"], [180, "180°"], [270, "90° anticlockwise"]];
const IDLING = [["auto", "When decoders are short"], ["never", "Never"], ["always", "Whenever it is quiet"]];

const plain = (names) => names.map((name) => [name, name]);

function connection(draft, fields, test) {
  const { name, info } = draft;
  const password = { type: "password", autocomplete: "new-password", placeholder: info.has_password ? "Stored, and not shown" : "" };
  const addressHint = name ? "Its path is not shown. A new address needs the password again." : "The camera's sub-stream is enough, and costs the least.";
  const isFixed = draft.isFixed(["url"]);
  return panel(
    "Connection",
    !name && fields.name("gate"),
    fields.input(["url"], "Address", { required: true, inputMode: "url", placeholder: (isFixed && streamNamed(name)?.source) || "rtsp://192.168.1.20/stream2", hint: addressHint }),
    !isFixed && row(fields.input(["username"], "Username"), fields.input(["password"], "Password", password)),
    !isFixed &&
      more(
        "More about the connection",
        fields.input(["evidence_url"], "Main stream", { inputMode: "url", hint: "With its address, snapshots and clips have the full resolution." }),
        row(fields.select(["rotate"], "Rotation", ROTATIONS), fields.select(["transport"], "Transport", [["tcp", "TCP"], ["udp", "UDP"]])),
        fields.input(["tls_fingerprint"], "Certificate fingerprint", { hint: "The SHA-256 of a certificate to trust." }),
      ),
    !isFixed && tools(test.start),
    test.result,
  );
}

function detection(draft, fields) {
  const { labels = [], models = [], detectors = [], classifiers = [] } = status.choices ?? {};
  const threshold = { min: 0, max: 1, placeholder: "The model's own", hint: "From 0 to 1. Raise it if there are false objects." };
  const hasModel = () => draft.effective(["detect"])?.length > 0;
  const hasNetwork = () => hasModel() || Boolean(draft.effective(["detectors"])?.some((name) => name !== "motion"));
  const network = row();
  function showNetwork() {
    const controls = [hasModel() && fields.select(["model"], "Model", [[undefined, "The default"], ...plain(models)]), hasNetwork() && fields.number(["threshold"], "Threshold", threshold)];
    network.replaceChildren(...controls.filter(Boolean));
    network.hidden = !hasNetwork();
  }
  /** sightd refuses a key that applies to nothing, and its control is gone then. */
  function onChange() {
    if (!hasModel()) draft.set(["model"], undefined);
    if (!hasNetwork()) for (const key of ["threshold", "thresholds"]) draft.set([key], undefined);
    if (network.children.length !== hasModel() + hasNetwork()) showNetwork();
  }
  showNetwork();
  const hasOwnDetectors = detectors.some(({ name }) => name !== "motion");
  const hint = hasOwnDetectors ? "They are found by a built-in model, besides the detectors below." : "With none, anything that moves is tracked, as “motion”.";
  return panel(
    "What to detect",
    fields.names(["detect"], "Objects", labels, { quick: COMMON_LABELS.filter((label) => labels.includes(label)), placeholder: "Type a label", hint, onChange }),
    network,
    hasOwnDetectors && fields.checks(["detectors"], "Detectors of the config", plain(detectors.map(({ name }) => name)), { hint: "With no objects and no detector, anything that moves is tracked.", onChange }),
    classifiers.length > 0 && fields.checks(["classifiers"], "Attributes to find", plain(classifiers.map(({ name }) => name))),
  );
}

function operation(fields) {
  const seconds = { min: 0, max: 60, placeholder: "5" };
  return panel(
    "Operation",
    fields.check(["enabled"], "Enabled", true),
    more(
      "Clips, health and load",
      row(fields.number(["clip_before_seconds"], "Seconds of a clip before its event", seconds), fields.number(["clip_after_seconds"], "Seconds after it", seconds)),
      fields.check(["mark_snapshots"], "Mark the object and the rule in snapshots", true),
      fields.checks(["health"], "Report when the camera is", CONDITIONS.map((name) => [name, capitalise(spaced(name))]), { byDefault: CONDITIONS }),
      row(fields.number(["priority"], "Priority under overload", { min: 1, max: 100, step: 1, placeholder: "1" }), fields.select(["idle"], "Decode only keyframes", IDLING)),
    ),
  );
}

function removal({ name, info }, form) {
  if (!info.stored || !may("write")) return null;
  if (info.defined_by === "file") {
    const reset = () => form.remove(`Return ${name} to its file?`, "All that was saved here for it is dropped, also its lines, zones and privacy masks.", "Return to the file");
    return tools(button("Return to the file's settings", reset, "button.danger"));
  }
  const remove = () => form.remove(`Delete ${name}?`, "Its settings and rules are deleted. Its events and counts stay until they expire.", "Delete", () => go("#/"));
  return tools(button("Delete camera", remove, "button.danger"));
}

export function settingsPage(signal, { name }) {
  const draft = Draft.of("streams", name);
  const fields = new Fields(draft);
  const test = connectionTest(signal, draft, { onRefusal: (error) => form.showRefusal(error, "Not tested"), onTrust: () => form.rebuild() });
  test.start.addEventListener("click", () => clearErrors(form.element));
  const form = editor(signal, draft, {
    build: () => make("fieldset.stack", { disabled: !may("write") }, sourceNotice(draft), connection(draft, fields, test), detection(draft, fields), operation(fields), removal(draft, form)),
    changed: test.forgetIfChanged,
    saved: (savedAs) => name || go(address("/camera", { name: savedAs }), { replace: true }),
  });
  const heading = name ? cameraHead(name) : { element: make("div.head", {}, link("Cameras", "#/", "a.back"), text("h1", "Add a camera")) };
  const element = make(name ? "div" : "div.narrow", {}, heading.element, make("div.narrow", {}, form.element));
  return { title: name ? `Settings of ${name}` : "Add a camera", element, update: heading.update };
}

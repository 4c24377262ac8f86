// The state of the config, its export, and what the token may do.

import { saveFile } from "../core/api.js";
import { button, callout, fact, fill, head, link, make, panel, prose, text, tools } from "../core/dom.js";
import { howToWrite } from "../core/notices.js";
import { address } from "../core/router.js";
import { may, status } from "../core/status.js";
import { formatTime } from "../core/time.js";
import { capitalise } from "../core/words.js";

function reloadState(reload) {
  if (!reload) return prose("The config files have not been reloaded since sightd started. After you edit one, run `sightd reload`.");
  if (reload.accepted) return text("p", `The reload at ${formatTime(reload.time)} was accepted.`);
  const title = text("strong", `The reload at ${formatTime(reload.time)} was refused, so the earlier config is still in force.`);
  return callout("warn", title, reload.error && text("pre", reload.error), prose("Fix that, and run `sightd reload` again."));
}

function problems({ streams, alerts, warnings }) {
  const of = (entries, path) => entries.filter(({ problem }) => problem).map(({ name, problem }) => callout("warn", link(name, address(path, { name }), "a.more"), prose(capitalise(problem))));
  return [...warnings.map((warning) => callout("warn", prose(capitalise(warning)))), ...of(streams, "/camera/settings"), ...of(alerts, "/alert")];
}

function exportPanel(signal) {
  const problem = make("p.error", { role: "alert" });
  const download = () => saveFile("/api/v1/config.toml", {}, "sightd-export.toml", signal).catch((error) => (problem.textContent = capitalise(error.message)));
  return panel(
    "Export",
    text("p", "What you save here is stored by sightd, which never rewrites your config files. The export has all of it, as TOML."),
    prose("It has no passwords, and no paths of camera addresses. On the server, `sightd export --with-passwords` includes them.", "p.quiet"),
    tools(button("Export as TOML", download)),
    problem,
  );
}

export function systemPage(signal) {
  const config = make("div.stack");
  const right = (label, name) => fact(label, may(name) ? "Yes" : "No");
  const access = panel("Your rights", make("dl.facts", {}, right("Read events and counts", "events"), right("See pictures and settings", "pictures"), right("Change settings", "write")), !may("write") && howToWrite());
  const update = () => fill(config, reloadState(status.reload), ...(status.config ? problems(status.config) : []));
  return { title: "System", element: make("div.narrow", {}, head("System"), make("div.stack", {}, panel("Config files", config), may("write") && exportPanel(signal), access)), update };
}

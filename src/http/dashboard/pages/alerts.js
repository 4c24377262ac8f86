// The list of alerts.

import { badge, fill, head, link, make, notice, text } from "../core/dom.js";
import { icon } from "../core/icons.js";
import { address } from "../core/router.js";
import { byName, status } from "../core/status.js";

function row({ name, defined_by: source, problem }) {
  return make(
    "tr",
    {},
    make("th", { scope: "row" }, link(name, address("/alert", { name }), "a.more"), problem && badge({ words: "Has an error", tone: "bad" })),
    text("td.quiet", source === "file" ? "A config file" : "Dashboard or API"),
    make("td.number", {}, link("Raised alerts", address("/events", { types: "alert", alert: name }), "a.more")),
  );
}

export function alertsPage() {
  const list = make("div");

  function update() {
    const alerts = status.config?.alerts.toSorted((a, b) => byName(a.name, b.name));
    if (!alerts) return;
    if (alerts.length === 0) return fill(list, notice("No alerts yet", text("p", "An alert picks the events that someone should hear of, and sends one message with a picture.")));
    const heading = make("tr", {}, text("th", "Alert"), text("th", "Defined in"), make("td"));
    fill(list, make("div.sheet", {}, make("table", {}, make("thead", {}, heading), make("tbody", {}, ...alerts.map(row)))));
  }
  const add = make("a.button.primary", { href: "#/alert" }, icon("add"), "Add alert");
  return { title: "Alerts", element: make("div.narrow", {}, head("Alerts", add), list), update };
}

// The stored events of all cameras, with filters.

import { button, callout, fill, head, latestOnly, link, make, text, tools } from "../core/dom.js";
import { attributeFilter, cameraNames, filterBar, labelNames, rangeFilters, ruleNames, selectFilter, textFilter } from "../core/filters.js";
import { address, addressWith, changeQuery } from "../core/router.js";
import { status } from "../core/status.js";
import { timeRange } from "../core/time.js";
import { EVENTS } from "../core/words.js";
import { DEFAULT_TYPES, eventList } from "./event-list.js";

const PAGE_SIZE = 50;

function parameters(query) {
  const { stream, label, rule, attributes, alert, track, before } = query;
  const types = query.types ?? (track ? "all" : DEFAULT_TYPES);
  return { stream, label, rule, attributes, alert, track, before, types: types !== "all" && types, limit: PAGE_SIZE, ...timeRange(query) };
}

/** Says that the list is narrowed by something that has no control. */
function narrowing({ track, alert }) {
  if (!track && !alert) return null;
  const similar = track && status.search?.enabled && link("More like this", address("/search", { like: track }), "a.more");
  const all = link("Show all events", addressWith({ track: null, alert: null, before: null }), "a.more");
  return callout("idle", tools(text("strong", track ? "The events of one track" : `The alerts of ${alert}`), similar, all));
}

export function eventsPage(signal) {
  let [query, next] = [{}, null];
  const types = () => [["", query.track ? "Everything" : "Rules and cameras"], ...(query.track ? [] : [["all", "Everything"]]), ...Object.entries(EVENTS).map(([type, [name]]) => [type, name])];
  const filters = filterBar(
    textFilter("stream", "Camera", "All cameras", cameraNames),
    selectFilter("types", "Type", types),
    textFilter("label", "Label", "Any", labelNames),
    textFilter("rule", "Rule", "Any line or zone", ruleNames),
    attributeFilter(),
    ...rangeFilters(),
  );
  const [narrowed, results, nextSignal] = [make("div"), make("div.panel.results"), latestOnly(signal)];
  const turnTo = (before) => {
    changeQuery({ before });
    scrollTo(0, 0);
  };
  const [newest, older] = [button("Newest", () => turnTo(null)), button("Older", () => turnTo(next))];

  function show(latest) {
    query = latest;
    filters.show(query);
    [newest.disabled, older.disabled] = [!query.before, true];
    const onPage = (cursor) => {
      next = cursor;
      older.disabled = !cursor;
    };
    results.replaceChildren(eventList(nextSignal(), () => parameters(latest), { onPage, isFiltered: Object.keys(latest).length > 0 }));
  }

  function update() {
    filters.update();
    fill(narrowed, narrowing(query));
  }
  const element = make("div", {}, head("Events"), filters.element, narrowed, results, make("div.tools.paging", {}, newest, older));
  return { title: "Events", element, show, update };
}

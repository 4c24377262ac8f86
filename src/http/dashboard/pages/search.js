// Finds tracks by a description, or by an example.

import { EVERYWHERE, request } from "../core/api.js";
import { button, callout, fill, head, latestOnly, link, make, notice, prose, text, tools, whileVisible } from "../core/dom.js";
import { cameraNames, filterBar, labelNames, rangeFilters, textFilter } from "../core/filters.js";
import { icon } from "../core/icons.js";
import { failure, missingNodes } from "../core/notices.js";
import { address, addressWith, changeQuery } from "../core/router.js";
import { status } from "../core/status.js";
import { formatTime, timeRange } from "../core/time.js";
import { capitalise, pluralise } from "../core/words.js";
import { thumbnail } from "./thumbnail.js";

const PAGE_SIZE = 48;
const MAX_RESULTS = 200;
/** The first search by text loads the text model. */
const TIMEOUT_MS = 120_000;
const EXAMPLES = ["a man in a red jacket", "a white van", "a person on a bicycle"];

function card(result, watch) {
  const { stream, track, track_uuid: uuid, label, time } = result;
  const name = `${capitalise(label)} #${track}`;
  const events = make("a.picture-link", { href: address("/events", { track: uuid }), ariaLabel: `Events of ${name} on ${stream}` }, icon("track"), thumbnail(result.thumbnail, watch));
  return make(
    "li.result",
    {},
    events,
    text("strong", name),
    text("p.quiet", stream),
    make("time.quiet", { dateTime: time }, formatTime(time)),
    link("More like this", addressWith({ like: uuid, text: null, limit: null }), "a.more"),
  );
}

function introduction() {
  if (status.search?.enabled === false && !status.fleet) {
    return notice("Search is off", prose("To turn it on, add this to the config and run `sightd reload`:"), text("pre", "[search]\nenabled = true"));
  }
  const examples = EXAMPLES.map((words) => link(words, addressWith({ text: words }), "a.button"));
  return notice("Describe what you are looking for", text("p", "Each result is one track, shown by its best view."), tools(...examples));
}

export function searchPage(signal) {
  const words = make("input", { type: "search", placeholder: "A man in a red jacket", ariaLabel: "Description", enterKeyHint: "search" });
  const form = make("form.query", {}, words, make("button.primary", {}, icon("search"), "Search"));
  const filters = filterBar(textFilter("stream", "Camera", "All cameras", cameraNames), textFilter("label", "Label", "Any", labelNames), ...rangeFilters());
  const [example, remark, list, paging] = [make("div"), make("div", { role: "status" }), make("ol.found"), make("div.tools.paging")];
  const nextSignal = latestOnly(signal);
  let query = {};
  form.onsubmit = (event) => {
    event.preventDefault();
    const sought = words.value.trim();
    if (sought === query.text) show(query);
    else changeQuery({ text: sought, like: null, limit: null });
  };

  async function search(until) {
    const { text: description, like, stream, label } = query;
    const limit = Number(query.limit) || PAGE_SIZE;
    fill(remark, text("p.quiet", "Searching…"));
    try {
      const parameters = { text: description, like, stream, label, limit, ...timeRange(query), ...EVERYWHERE };
      const { results, missing } = await (await request("/api/v1/search", { query: parameters, signal: until, timeoutMs: TIMEOUT_MS })).json();
      const watch = whileVisible(until);
      list.replaceChildren(...results.map((result) => card(result, watch)));
      const summary = results.length > 0 ? text("p.quiet", `${pluralise(results.length, "track")}, the best match first`) : notice("Nothing found", text("p", "No stored track passes these filters."));
      fill(remark, missingNodes(missing, "tracks"), summary);
      const showMore = () => changeQuery({ limit: Math.min(MAX_RESULTS, limit + PAGE_SIZE) }, { replace: true });
      if (results.length === limit && limit < MAX_RESULTS) paging.append(button("Show more", showMore));
    } catch (error) {
      if (until.aborted) return;
      list.replaceChildren();
      fill(remark, failure("The search failed", error));
    }
  }

  function show(latest) {
    const until = nextSignal();
    if (latest.text !== query.text) words.value = latest.text ?? "";
    query = latest;
    filters.show(query);
    paging.replaceChildren();
    const picture = () => make("div.thumbnail.idle", {}, icon("track"), thumbnail(`/api/v1/tracks/${encodeURIComponent(query.like)}/thumbnail.jpg?scope=fleet`, whileVisible(until)));
    example.replaceChildren(query.like ? callout("idle", tools(picture(), text("strong", "Tracks that look like this one"))) : "");
    if (query.text || query.like) search(until);
    else list.replaceChildren();
    update();
  }

  function update() {
    if (!query.text && !query.like) fill(remark, introduction());
  }
  return { title: "Search", element: make("div.search", {}, head("Search"), form, filters.element, example, remark, list, paging), show, update };
}

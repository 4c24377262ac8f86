// Shows the page that the address names, and the bar and the banners around it.
//
// A page is a function of an abort signal and the address's query. It returns its `title` and
// `element`, and optionally `update()`, for each change of the status, and `show(query)`, for
// the first query and each later one. Only another path, `name` or session makes a new page.

import { button, fill, latestOnly, link, make, notice, text } from "./core/dom.js";
import { icon } from "./core/icons.js";
import { signOut, takeTokenFromAddress } from "./core/login.js";
import { needsPictures, signInButton } from "./core/notices.js";
import { address, currentRoute, onRoute } from "./core/router.js";
import { may, status, watchStatus } from "./core/status.js";
import { formatTime } from "./core/time.js";
import { alertPage } from "./edit/alert.js";
import { unsavedDrafts } from "./edit/draft.js";
import { rulesPage } from "./edit/rules.js";
import { settingsPage } from "./edit/settings.js";
import { alertsPage } from "./pages/alerts.js";
import { cameraPage } from "./pages/camera.js";
import { countsPage } from "./pages/counts.js";
import { showEvent } from "./pages/event.js";
import { eventsPage } from "./pages/events.js";
import { fleetPage } from "./pages/fleet.js";
import { searchPage } from "./pages/search.js";
import { systemPage } from "./pages/system.js";
import { wallPage } from "./pages/wall.js";

/** For each path: its section of the bar, its page, and what it shows that needs the right to see pictures. */
const PAGES = new Map([
  ["/", ["cameras", wallPage]],
  ["/camera", ["cameras", cameraPage]],
  ["/camera/rules", ["cameras", rulesPage, "settings"]],
  ["/camera/settings", ["cameras", settingsPage, "settings"]],
  ["/camera/new", ["cameras", settingsPage, "settings"]],
  ["/events", ["events", eventsPage]],
  ["/search", ["search", searchPage, "search results"]],
  ["/counts", ["counts", countsPage]],
  ["/alerts", ["alerts", alertsPage, "settings"]],
  ["/alert", ["alerts", alertPage, "settings"]],
  ["/fleet", ["fleet", fleetPage]],
  ["/system", ["system", systemPage]],
]);

/** For each section: its name, and whether it is offered. */
const SECTIONS = {
  cameras: ["Cameras", () => true],
  events: ["Events", () => true],
  search: ["Search", () => may("pictures")],
  counts: ["Counts", () => true],
  alerts: ["Alerts", () => may("pictures")],
  fleet: ["Fleet", () => Boolean(status.fleet)],
  system: ["System", () => true],
};

const [main, nav, banners, account, connection] = ["main", ".bar nav", "#banners", "#account", "#connection"].map((selector) => document.querySelector(selector));
const nextSignal = latestOnly(new AbortController().signal);
/** The page that is shown, and the address and the session that it shows. */
let shown = {};

function buildPage({ path, query }) {
  const [, page, restricted] = PAGES.get(path) ?? [];
  const signal = nextSignal();
  if (!page) return { title: "No such page", element: notice("No such page", link("Go to the cameras", "#/", "a.more")) };
  if (restricted && !may("pictures")) return { title: "Not allowed", element: needsPictures(restricted) };
  return page(signal, query);
}

function render(route, scrollPosition) {
  if (takeTokenFromAddress()) return location.reload();
  if (!status.session) return;
  const { event, ...query } = route.query;
  const wanted = { path: route.path, name: query.name, query: JSON.stringify(query), session: JSON.stringify(status.session) };
  const isSamePage = ["path", "name", "session"].every((key) => wanted[key] === shown[key]);
  const [before, page] = [shown, isSamePage ? shown.page : buildPage({ path: route.path, query })];
  shown = { ...wanted, page };
  if (!isSamePage || wanted.query !== before.query) page.show?.(query);
  if (!isSamePage) main.replaceChildren(page.element);
  document.title = `${page.title} · sightd`;
  update();
  if (!isSamePage) {
    if (before.page) main.focus({ preventScroll: true });
    scrollTo(0, scrollPosition ?? 0);
  }
  showEvent(event, isSamePage && wanted.query === before.query);
}

function sectionLink([section, [name, isOffered]]) {
  const ariaCurrent = PAGES.get(shown.path)?.[0] === section ? "page" : null;
  return isOffered() && make("a", { href: section === "cameras" ? "#/" : `#/${section}`, ariaCurrent }, icon(section), text("span", name));
}

function bannerList() {
  const { offline, reload } = status;
  const elsewhere = unsavedDrafts().filter(({ isOpen }) => !isOpen);
  return [
    offline && make("p.banner.bad", { role: "alert" }, `sightd does not answer (${offline}). What you see is out of date; trying again.`),
    reload?.accepted === false &&
      make("p.banner.warn", { role: "alert" }, `The reload at ${formatTime(reload.time)} was refused, so the earlier config is still in force. `, link("See why", address("/system"))),
    ...elsewhere.map(({ title, href }) => make("p.banner.idle", {}, "You have unsaved changes to ", link(title, href), ".")),
  ];
}

function update() {
  const { offline, session } = status;
  connection.textContent = offline ? "Offline" : "Connected";
  connection.className = `badge ${offline ? "bad" : "good"}`;
  document.body.classList.toggle("stale", Boolean(offline));
  fill(banners, ...bannerList());
  if (!session) return;
  if (shown.session !== JSON.stringify(session)) return render(currentRoute());
  fill(nav, ...Object.entries(SECTIONS).map(sectionLink));
  fill(account, session.signed_in ? button("Sign out", signOut) : session.writing_enabled && signInButton());
  if (status.streams) shown.page.update?.();
}

document.querySelector("#skip").onclick = () => main.focus();
takeTokenFromAddress();
onRoute(render);
watchStatus(update);

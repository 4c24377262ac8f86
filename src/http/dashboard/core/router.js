// The address is the state of the page: "#/path?query". Every view and filter is kept in it.

const listeners = [];
/** The scroll position of each history entry, by the key in its state. */
const positions = new Map();

export const withQuery = (path, query = {}) => {
  const given = Object.entries(query).filter(([, value]) => value);
  return given.length > 0 ? `${path}${path.includes("?") ? "&" : "?"}${new URLSearchParams(given)}` : path;
};

export const address = (path, query) => withQuery(`#${path}`, query);

export function currentRoute() {
  const [, path, query] = location.hash.match(/^#?([^?]*)\??(.*)$/);
  return { path: path || "/", query: Object.fromEntries(new URLSearchParams(query)) };
}

/** The present address with `changes` to its query. An empty value removes its key. */
export function addressWith(changes) {
  const { path, query } = currentRoute();
  return address(path, { ...query, ...changes });
}

function announce() {
  if (!history.state?.key) history.replaceState({ ...history.state, key: Math.random() }, "");
  const position = positions.get(history.state.key);
  for (const listener of listeners) listener(currentRoute(), position);
}

/** Consecutive changes of the same `group`, such as the letters of a word, make one step of Back. */
export function go(target, { replace = false, group = null } = {}) {
  if (replace || (group && history.state?.group === group)) history.replaceState(history.state, "", target);
  else history.pushState({ group }, "", target);
  announce();
}

export const changeQuery = (changes, options) => go(addressWith(changes), options);

/** `listener` gets the route, and its scroll position if the user has been at this entry before. */
export function onRoute(listener) {
  listeners.push(listener);
  history.scrollRestoration = "manual";
  addEventListener("scroll", () => positions.set(history.state?.key, scrollY), { passive: true });
  addEventListener("popstate", announce);
  announce();
}

// Notices that several pages show.

import { button, callout, make, notice, prose, text } from "./dom.js";
import { signIn } from "./login.js";
import { refreshStatus, status } from "./status.js";
import { capitalise } from "./words.js";

/** Names the nodes whose part of an answer is missing. `what` is that part, such as "events". */
export function missingNodes(missing, what) {
  if (!missing?.length) return null;
  const title = (node) => (node ? `The ${what} of node ${node} are missing.` : `The ${what} of the other nodes are missing.`);
  const lines = missing.map(({ node, detail }) => make("p", {}, text("strong", title(node)), ` ${capitalise(detail).replace(/\.?$/, ".")}`));
  return callout(missing.every(({ reason }) => reason === "stopped") ? "idle" : "warn", ...lines);
}

export const failure = (title, error) => notice(title, prose(capitalise(error.message), "p.error"));

export const signInButton = (words = "Sign in") => button(words, () => signIn({ isOptional: true }).then(refreshStatus));

/** Tells a user who may not write how to get that right. */
export function howToWrite() {
  if (status.session.writing_enabled) {
    return callout("idle", text("strong", "You may look, but not change anything."), prose("To make changes, sign in with the token in `admin_token_file`."), signInButton("Sign in as admin"));
  }
  return callout(
    "idle",
    text("strong", "Changes from the browser are turned off."),
    prose("To turn them on, make a token with `openssl rand -hex 32 > admin.token` beside the config, and name it in the config:"),
    text("pre", '[server]\nadmin_token_file = "admin.token"'),
    prose("Then run `sightd reload`, and sign in with that token."),
  );
}

export const needsPictures = (what) => notice(`This token may not see ${what}`, text("p", "It reads only events and counts."), signInButton("Use another token"));

// The token, and the dialog that asks for it. It is never a cookie, so no other site can use it.

import { button, make, prose, showDialog, text } from "./dom.js";

const KEY = "token";

export const storedToken = () => sessionStorage.getItem(KEY) ?? localStorage.getItem(KEY);

export const authorization = (token) => (token ? { Authorization: `Bearer ${token}` } : {});

export function forgetToken() {
  for (const storage of [sessionStorage, localStorage]) storage.removeItem(KEY);
}

/** Takes the token of a sign-in link, "#token=…", out of the address. Returns whether there was one. */
export function takeTokenFromAddress() {
  const [, token] = location.hash.match(/^#token=([!-~]+)$/) ?? [];
  if (!token) return false;
  sessionStorage.setItem(KEY, token);
  history.replaceState(null, "", "#/");
  return true;
}

/** Why sightd does not take the token, or null. */
async function refusalOf(token) {
  try {
    const response = await fetch("./api/v1/session", { headers: authorization(token), signal: AbortSignal.timeout(10_000) });
    if (response.ok) return null;
    return response.status === 401 ? "That token was refused." : await response.text();
  } catch {
    return "sightd does not answer.";
  }
}

let asking = null;

/** Resolves when the user has signed in or, if that `isOptional`, has declined. Concurrent callers share one dialog. */
export function signIn({ isOptional = false } = {}) {
  asking ??= new Promise((done) => {
    const token = make("input", { type: "password", required: true, pattern: "\\s*[!-~]+\\s*", autocomplete: "current-password" });
    const [remember, refusal] = [make("input", { type: "checkbox" }), make("p.error", { role: "alert" })];
    const form = make(
      "form",
      {},
      make("img", { src: "assets/icon.svg", alt: "", width: 40, height: 40 }),
      text("h1", "Sign in to sightd"),
      prose("The token in `admin_token_file` may change settings. That in `token_file` may only look.", "p.quiet"),
      make("label.field", {}, text("span", "Token"), token),
      make("label.check", {}, remember, "Stay signed in on this device"),
      refusal,
      text("button.primary", "Sign in"),
      isOptional && button("Cancel", () => dialog.close()),
    );
    const dialog = showDialog(`dialog.small${isOptional ? "" : ".login"}`, "Sign in", form);
    dialog.closedBy = isOptional ? "closerequest" : "none";
    dialog.onclose = () => {
      asking = null;
      done();
    };
    form.onsubmit = async (event) => {
      event.preventDefault();
      const entered = token.value.trim();
      refusal.textContent = await refusalOf(entered);
      if (refusal.textContent) return token.select();
      forgetToken();
      (remember.checked ? localStorage : sessionStorage).setItem(KEY, entered);
      dialog.close();
    };
  });
  return asking;
}

export function signOut() {
  forgetToken();
  location.reload();
}

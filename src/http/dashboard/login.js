// The dialog that asks for the token.

import { field, make, text } from "./dom.js";

let asking = null;

/** Shows the login dialog. Concurrent callers share it, and get the same token. */
export function askForToken(wasRefused) {
  asking ??= new Promise((answer) => {
    const token = make("input", { type: "password", required: true, pattern: "\\s*[!-~]+\\s*", autocomplete: "current-password" });
    const form = make(
      "form",
      { method: "dialog" },
      make("img", { src: "assets/icon.svg", alt: "", width: 40, height: 40 }),
      text("h1", "Sign in to sightd"),
      text("p.quiet", "Enter the token from this server's token_file. It is kept until you close this tab."),
      field("Token", token),
      wasRefused && text("p.error", "That token was refused."),
      text("button.primary", "Sign in"),
    );
    const dialog = make("dialog.login", {}, form);
    dialog.onclose = () => {
      if (!form.checkValidity()) return dialog.showModal();
      dialog.remove();
      asking = null;
      answer(token.value.trim());
    };
    document.body.append(dialog);
    dialog.showModal();
  });
  return asking;
}

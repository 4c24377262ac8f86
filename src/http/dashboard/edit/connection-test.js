// Tries a camera's address and login before they are saved, and shows its picture.

import { request } from "../core/api.js";
import { blobAddress, button, callout, latestOnly, make, prose, text } from "../core/dom.js";
import { capitalise } from "../core/words.js";
import { isSame } from "./merge.js";

const TIMEOUT_MS = 40_000;
/** A mistake in any other key must not fail the test. */
const KEYS = ["url", "username", "password", "auth", "transport", "tls_fingerprint", "decode", "range", "matrix", "rotate", "masks"];

function success({ codec, width, height, fps, picture, no_picture: withheld }, signal) {
  const jpeg = picture && new Blob([Uint8Array.from(atob(picture), (byte) => byte.charCodeAt(0))], { type: "image/jpeg" });
  const format = [codec, `${width}×${height}`, fps && `${Math.round(fps)} fps`].filter(Boolean).join(" · ");
  const image = jpeg && make("img.preview", { src: blobAddress(jpeg, signal), alt: "The camera's picture" });
  return callout("good", text("strong", `Connected: ${format}`), image, withheld && text("p", withheld));
}

function refusal({ problem, advice, source, detail, tls_fingerprint: fingerprint }, trust) {
  return callout(
    "bad",
    prose(problem, "strong"),
    prose(advice),
    text("p.quiet", source),
    fingerprint && make("p", {}, "The certificate's SHA-256 is ", text("code", fingerprint)),
    fingerprint && button("Trust this certificate", () => trust(fingerprint)),
    make("details", {}, text("summary", "Technical details"), text("pre", detail)),
  );
}

/** `onRefusal` shows the errors of fields, and `onTrust` is called once the draft has a new `tls_fingerprint`. */
export function connectionTest(signal, draft, { onRefusal, onTrust }) {
  const [result, nextSignal] = [make("div", { role: "status" }), latestOnly(signal)];

  const keys = () => Object.fromEntries(Object.entries(draft.body).filter(([key]) => KEYS.includes(key)));
  let tested = null;

  /** A result says nothing about other keys than those that were tested. */
  function forgetIfChanged() {
    if (!tested || isSame(tested, keys())) return;
    nextSignal();
    result.replaceChildren();
  }

  function trust(fingerprint) {
    draft.set(["tls_fingerprint"], fingerprint);
    onTrust();
    run();
  }

  async function run() {
    const until = nextSignal();
    result.replaceChildren(callout("idle", text("p", "Connecting, and waiting for a picture…")));
    try {
      tested = keys();
      const response = await request("/api/v1/connection-test", { method: "POST", query: { stream: draft.name }, json: tested, signal: until, timeoutMs: TIMEOUT_MS });
      const answer = await response.json();
      result.replaceChildren(answer.ok ? success(answer, until) : refusal(answer, trust));
      await Promise.allSettled([result.querySelector("img")?.decode()]);
      result.scrollIntoView({ block: "nearest" });
    } catch (error) {
      if (until.aborted) return;
      const hasFields = error.errors?.length > 0;
      result.replaceChildren(hasFields ? "" : callout("bad", text("p", `The test could not run. ${capitalise(error.message)}`)));
      if (hasFields) onRefusal(error);
    }
  }
  return { start: button("Test connection", run), result, forgetIfChanged };
}

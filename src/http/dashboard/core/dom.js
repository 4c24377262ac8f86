// All elements are created here, from properties and text, so no name is ever parsed as markup.

/** `kind` is a tag and its classes, such as "span.badge.good". Empty children are left out. */
export function make(kind, properties = {}, ...children) {
  const [tag, ...classes] = kind.split(".");
  const element = Object.assign(document.createElement(tag), properties);
  element.classList.add(...classes);
  element.append(...children.filter(Boolean));
  return element;
}

export const text = (kind, words) => make(kind, { textContent: words });

export const button = (words, onclick, kind = "button") => make(kind, { type: "button", onclick }, words);

export const link = (words, href, kind = "a") => make(kind, { href }, words);

export const tools = (...children) => make("div.tools", {}, ...children);

export const head = (title, ...actions) => make("div.head", {}, text("h1", title), tools(...actions));

export const notice = (title, ...more) => make("div.notice", {}, text("h2", title), ...more);

export const panel = (title, ...content) => make("section.panel", {}, text("h2", title), ...content);

export const callout = (tone, ...content) => make(`div.callout.${tone}`, {}, ...content);

export const total = (label, value, tone = "plain") => make("div.total", {}, text("span", label), text(`strong.${tone}`, value));

export const badge = ({ words, tone }) => text(`span.badge.${tone}`, words);

/** A row of a `dl`. */
export const fact = (label, value, tone = "plain") => make("div", {}, text(`dt.${tone}`, label), make("dd", {}, value));

/** A paragraph of text in which the parts between backticks are code. */
export const prose = (words, kind = "p") => make(kind, {}, ...words.split("`").map((part, at) => (at % 2 ? text("code", part) : part)));

let ids = 0;
export const uniqueId = () => `id-${(ids += 1)}`;

/** Gives `input` a list of suggestions, which the caller fills and puts into the page. */
export function suggestionsFor(input) {
  const list = make("datalist", { id: uniqueId() });
  input.setAttribute("list", list.id);
  return list;
}

/** Replaces children only if they differ, so that a selection, a focus or an open `details` outlives a refresh. */
export function fill(parent, ...children) {
  const wanted = children.filter(Boolean);
  const present = [...parent.childNodes];
  const isOpen = present.some((child) => child.open);
  for (const child of wanted) if (child instanceof HTMLDetailsElement) child.open = isOpen;
  if (wanted.length !== present.length) return parent.replaceChildren(...wanted);
  wanted.forEach((child, at) => child.isEqualNode(present[at]) || present[at].replaceWith(child));
}

/** Makes these elements the children of `parent`, in this order, with as few moves as possible. */
export function arrange(parent, children) {
  const wanted = new Set(children);
  for (const child of [...parent.children]) if (!wanted.has(child)) child.remove();
  let next = parent.firstElementChild;
  for (const child of children) {
    if (child === next) next = next.nextElementSibling;
    else parent.insertBefore(child, next);
  }
}

/** Returns a function that ties work to an element: it starts when the element scrolls into view, and is aborted when it leaves. */
export function whileVisible(signal) {
  const [starts, running] = [new WeakMap(), new WeakMap()];
  const observer = new IntersectionObserver((entries) => {
    for (const { target, isIntersecting } of entries) {
      running.get(target)?.abort();
      if (!isIntersecting) continue;
      running.set(target, new AbortController());
      starts.get(target)(AbortSignal.any([signal, running.get(target).signal]));
    }
  });
  signal.addEventListener("abort", () => observer.disconnect());
  return (element, start) => {
    starts.set(element, start);
    observer.observe(element);
  };
}

/** Returns a function that gives a new signal at each call, and aborts the one before. */
export function latestOnly(signal) {
  let running = null;
  return () => {
    running?.abort();
    running = new AbortController();
    return AbortSignal.any([signal, running.signal]);
  };
}

/** Shows a modal dialog, and removes it from the page when it closes. */
export function showDialog(kind, label, ...content) {
  const dialog = make(kind, { ariaLabel: label }, ...content);
  dialog.addEventListener("close", () => dialog.remove());
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

export function confirmAction(question, consequence, action) {
  const choices = tools(make("button", { value: "" }, "Cancel"), make("button.danger", { value: "yes" }, action));
  const dialog = showDialog("dialog.small", question, make("form", { method: "dialog" }, text("h2", question), text("p.quiet", consequence), choices));
  return new Promise((answer) => dialog.addEventListener("close", () => answer(dialog.returnValue === "yes")));
}

export function copyButton(label, content) {
  const copy = button(label, async () => {
    try {
      await navigator.clipboard.writeText(content());
      copy.textContent = "Copied";
      setTimeout(() => (copy.textContent = label), 2000);
    } catch {
      // A page that came over plain HTTP from another machine has no clipboard.
      const shown = make("textarea", { value: content(), readOnly: true, rows: 5, ariaLabel: label });
      showDialog("dialog.small", label, make("form", { method: "dialog" }, text("h2", "Copy this"), shown, text("button", "Close")));
      shown.select();
    }
  });
  return copy;
}

/** An address for `blob` that is valid until `signal` aborts. */
export function blobAddress(blob, signal) {
  const address = URL.createObjectURL(blob);
  signal.addEventListener("abort", () => URL.revokeObjectURL(address));
  return address;
}

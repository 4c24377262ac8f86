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

export const button = (words, onclick) => make("button", { type: "button", onclick }, words);

export const field = (label, control) => make("label.field", {}, text("span", label), control);

export const notice = (title, ...more) => make("div.notice", {}, text("h2", title), ...more);

export const panel = (title, ...content) => make("section.panel", {}, text("h2", title), ...content);

export const total = (label, value, tone = "plain") => make("div.total", {}, text("span", label), text(`strong.${tone}`, value));

export const badge = ({ words, tone }) => text(`span.badge.${tone}`, words);

/** Replaces children only if they differ, so that a selection or a focus outlives a refresh. */
export function fill(parent, ...children) {
  const wanted = children.filter(Boolean);
  const present = [...parent.childNodes];
  const isSame = wanted.length === present.length && wanted.every((child, at) => child.isEqualNode(present[at]));
  if (!isSame) parent.replaceChildren(...wanted);
}

/** Makes these elements the children of `parent`, in this order, with as few moves as possible. */
export function arrange(parent, children) {
  const wanted = new Set(children);
  for (const child of [...parent.children]) if (!wanted.has(child)) child.remove();
  children.forEach((child, at) => {
    if (parent.children[at] !== child) parent.insertBefore(child, parent.children[at] ?? null);
  });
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

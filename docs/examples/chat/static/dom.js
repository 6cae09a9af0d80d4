// What a UI framework would do for you.

export const $ = (id) => document.getElementById(id);

// Strings become text nodes, so nothing that anyone wrote is read as HTML.
export function el(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.filter(Boolean));
  return element;
}

// Make `old` look like `fresh`. The nodes that stay keep their focus, selection and typed text.
export function patch(old, fresh) {
  if (old.nodeName !== fresh.nodeName) return old.replaceWith(fresh);
  if (old instanceof Text) {
    const kept = fresh.data.startsWith(old.data) ? old.length : 0;
    return old.replaceData(kept, old.length, fresh.data.slice(kept));
  }
  for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  Object.assign(old, { onclick: fresh.onclick, onsubmit: fresh.onsubmit });
  const [olds, children] = [[...old.childNodes], [...fresh.childNodes]];
  children.forEach((child, at) => (olds[at] ? patch(olds[at], child) : old.append(child)));
  for (const extra of olds.slice(children.length)) extra.remove();
}

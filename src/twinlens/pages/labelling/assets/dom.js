// Small helpers for drawing. Names are only ever set as text.

const drawn = new Map();

export const part = (id) => document.getElementById(id);
export const counted = (count, one, many = `${one}s`) =>
  `${count.toLocaleString("en")} ${count === 1 ? one : many}`;

export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// Lets a long name such as PermanentCrop or sea_lake wrap between its words.
export function breakable(name) {
  return name.split(/(?<=\p{Ll})(?=\p{Lu})|(?<=[_/])/u).flatMap((word) => [word, element("wbr", {})]);
}

export function say(id, text) {
  part(id).hidden = !text;
  if (part(id).textContent !== (text || "")) part(id).textContent = text || "";
}

// Leaves unchanged parts alone, and keeps the focus at its place in a changed one.
export function fill(id, data, children) {
  const key = JSON.stringify(data);
  if (drawn.get(id) === key) return;
  drawn.set(id, key);
  const focused = [...part(id).children].indexOf(document.activeElement);
  part(id).replaceChildren(...children());
  part(id).children[focused]?.focus();
}

// The second click of a double click would answer for the next image.
export const once = (action) => (event) => event.detail < 2 && action();

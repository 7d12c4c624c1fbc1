// The field for a name. Enter takes what was typed, and Tab the first class that is like it.

import { element, part, say } from "./dom.js";
import { isClass, state } from "./link.js";

const MOST_MATCHES = 8;
const [field, list] = ["new-class", "matches"].map(part);

let options = [];
let active = 0;
let isTyping = false; // the user types names rather than calling the field by its key

const spoken = (name) => name.normalize().toLowerCase().replace(/[\s_]/g, "");
const plain = (name) => name.normalize("NFKD").toLowerCase().replace(/[\p{M}\s_-]/gu, "");

// One letter wrong, missing, extra or swapped. Short names and numbers differ so on purpose.
function isSlip(typed, name) {
  if (typed.length < 5 || typed.replace(/\D/g, "") !== name.replace(/\D/g, "")) return false;
  const at = [...typed].findIndex((letter, each) => letter !== name[each]);
  const [a, b] = [typed.slice(at), name.slice(at)];
  const isSwapped = a[0] === b[1] && a[1] === b[0] && a.slice(2) === b.slice(2);
  return at >= 0 && (isSwapped || a.slice(1) === b.slice(1) || a.slice(1) === b || a === b.slice(1));
}

function matching(typed) {
  const wanted = plain(typed) || typed;
  const tests = [
    (name) => plain(name) === wanted,
    (name) => plain(name).startsWith(wanted),
    (name) => plain(name).includes(wanted),
    (name) => isSlip(wanted, plain(name)),
  ];
  const names = state.classes.map(({ name }) => name);
  const same = names.find((name) => name === typed) ?? names.find((name) => spoken(name) === spoken(typed));
  return [...new Set([same ?? typed, ...tests.flatMap((test) => names.filter(test))])].slice(0, MOST_MATCHES);
}

export const awaitsName = () => isTyping && document.activeElement === field && !field.value;

// With no text, the field serves for one name only, and the keys are shortcuts again after it.
export function beginName(text) {
  field.focus();
  isTyping = text !== undefined;
  field.value = text ?? field.value;
  offer();
}

function leave() {
  field.value = "";
  field.blur();
}

function offer(at = 0) {
  const typed = field.value.trim();
  options = typed ? matching(typed) : [];
  active = (at + options.length) % (options.length || 1);
  list.hidden = !options.length || document.activeElement !== field;
  field.ariaExpanded = !list.hidden;
  field.setAttribute("aria-activedescendant", `match-${active}`);
  list.replaceChildren(
    ...options.map((name, each) => {
      const key = each === active ? "Enter" : each === 1 && !active && "Tab";
      return element(
        "li",
        { id: `match-${each}`, role: "option", ariaSelected: each === active },
        element("span", {}, isClass(name) ? "" : element("strong", {}, `New ${state.tags ? "tag" : "class"}: `), name),
        key ? element("kbd", {}, key) : "",
      );
    }),
  );
}

// `mayStay` tells whether the field can keep the focus for the next name.
export function setUpFinder(choose, mayStay) {
  async function take(name) {
    const [typed, isNew, taken] = [field.value, !isClass(name), choose(name)];
    if (!taken) return;
    field.value = ""; // now, since the next key may come before the server's answer
    if (!isTyping || !mayStay()) field.blur();
    offer();
    if (!(await taken)) field.value ||= typed;
    else if (isNew && isClass(name)) say("saved", `${name} is new. Undo takes that back.`);
    offer();
  }

  field.oninput = () => offer();
  field.onfocus = () => {
    isTyping = true;
    offer();
  };
  field.onblur = () => offer(active);
  list.onmousedown = part("take").onmousedown = (event) => event.preventDefault(); // keeps the focus
  list.onclick = ({ target }) => target.closest("li") && take(options[[...list.children].indexOf(target.closest("li"))]);
  field.onkeydown = (event) => {
    const { key, shiftKey } = event;
    if (event.isComposing || !(options.length || key === "Escape")) return;
    if (key === "ArrowDown" || key === "ArrowUp") offer(active + (key === "ArrowUp" ? -1 : 1));
    else if (key === "Enter" && shiftKey) take(field.value.trim());
    else if (key === "Tab" && !shiftKey && options.length > 1) take(options[active || 1]);
    else if (key === "Escape") leave();
    else return;
    event.preventDefault();
    event.stopPropagation(); // the field is empty now, and its key is no shortcut
  };
  part("adding").onsubmit = (event) => {
    event.preventDefault();
    if (options.length) take(options[active]);
  };
}

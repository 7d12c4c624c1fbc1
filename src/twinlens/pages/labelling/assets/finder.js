// The field that finds a class by a part of its name. It makes a new one only where it says so.

import { element, part } from "./dom.js";
import { state } from "./link.js";

const MOST_MATCHES = 7;
const [field, list] = ["new-class", "matches"].map(part);

let options = [];
let active = 0;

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
    (name) => name === typed,
    (name) => plain(name) === wanted,
    (name) => plain(name).startsWith(wanted),
    (name) => plain(name).includes(wanted),
    (name) => isSlip(wanted, plain(name)),
  ];
  const names = state.classes.map(({ name }) => name);
  return [...new Set(tests.flatMap((test) => names.filter(test)))].slice(0, MOST_MATCHES);
}

function leave() {
  field.value = "";
  field.blur();
}

export function setUpFinder(choose) {
  async function take(name) {
    const [typed, taken] = [field.value, choose(name)];
    if (!taken) return;
    leave(); // now, since the next key may come before the server's answer
    if (!(await taken)) field.value ||= typed;
  }

  function offer(at = 0) {
    const typed = field.value.trim();
    const found = typed ? matching(typed) : [];
    options = !typed || found.includes(typed) ? found : [...found, typed];
    active = (at + options.length) % (options.length || 1);
    list.hidden = !options.length || document.activeElement !== field;
    field.ariaExpanded = !list.hidden;
    field.setAttribute("aria-activedescendant", `match-${active}`);
    list.replaceChildren(
      ...options.map((name, each) => {
        const properties = { id: `match-${each}`, role: "option", ariaSelected: each === active, onclick: () => take(name) };
        const words = each < found.length ? [name] : [element("strong", {}, `New ${state.tags ? "tag" : "class"}: `), name];
        return element("li", properties, ...words);
      }),
    );
  }

  field.oninput = field.onfocus = () => offer();
  field.onblur = () => offer(active);
  list.onmousedown = part("take").onmousedown = (event) => event.preventDefault(); // keeps the focus
  field.onkeydown = (event) => {
    if (event.isComposing) return;
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (step) offer(active + step);
    else if (event.key === "Enter" && event.shiftKey && options.length) take(field.value.trim());
    else if (event.key === "Escape") leave();
    else return;
    event.preventDefault();
  };
  part("adding").onsubmit = (event) => {
    event.preventDefault();
    if (options.length) take(options[active]);
  };
}

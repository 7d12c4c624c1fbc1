// Tells a shortcut from the start of a word, so that typing a name runs no command.

import { part } from "./dom.js";
import { awaitsName, beginName } from "./finder.js";
import { state } from "./link.js";

const PAUSE_MILLISECONDS = 400; // a word's next letter comes sooner
const field = part("new-class");

let held = []; // { key, run }: shortcuts that may yet turn out to begin a word
let pauseTimer;

const isDigit = (key) => /^\d$/.test(key);
const isLetter = (key) => /^\p{L}$/u.test(key);

function release() {
  const keys = held.splice(0);
  clearTimeout(pauseTimer);
  if (keys.length && awaitsName()) field.blur();
  for (const { run } of keys) run();
}

// `shortcutFor` gives what a key would do at this moment, if anything.
export function setUpKeys(shortcutFor) {
  document.addEventListener("pointerdown", release);
  document.addEventListener("keydown", (event) => {
    const { key, target, shiftKey } = event;
    if (!state || event.isComposing || event.altKey || ["Shift", "CapsLock"].includes(key)) return;
    if (part("page").disabled || (target.closest("input, dialog") && !awaitsName())) return;
    if (event.repeat && !key.startsWith("Arrow")) return key === "Enter" && event.preventDefault();
    const isText = /^\S$/u.test(key) && !event.ctrlKey && !event.metaKey;
    if (!isText) release();
    // In the empty field a letter is a letter, and so is a digit if names begin with one.
    const isName = isText && awaitsName() && (!isDigit(key) || state.classes.some(({ name }) => isDigit(name[0])));
    const run = !isName && shortcutFor(event);
    const [first, typed] = [held[0]?.key, held.map((each) => each.key).join("") + key];
    const mayBeginWord = awaitsName() || (isLetter(key) && (shiftKey || key.toLowerCase() !== "n"));
    if (run && !(isText && (first || mayBeginWord))) {
      run();
    } else if (run && (!first || key === first || (isDigit(key) && first === first.toLowerCase()))) {
      held.push({ key, run });
      clearTimeout(pauseTimer);
      pauseTimer = setTimeout(release, PAUSE_MILLISECONDS);
    } else if (isText && (first || isLetter(key))) {
      held = [];
      beginName(typed);
    } else {
      return;
    }
    event.preventDefault();
  });
}

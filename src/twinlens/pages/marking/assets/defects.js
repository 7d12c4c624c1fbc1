// Good or not.

import { counted, once, part } from "./dom.js";
import { state } from "./link.js";
import { leave, start } from "./page.js";

const FEWEST_GOOD = 4;

function draw() {
  for (const button of part("answers").children) {
    button.disabled = !state.current;
    button.ariaPressed = state.current?.label === button.id;
  }
}

function hint() {
  if (state.good >= FEWEST_GOOD) return "Yellow is unusual, and red very unusual, beside the images that you called good.";
  return `The heat map takes ${counted(FEWEST_GOOD - state.good, "more good image")}.`;
}

for (const button of part("answers").children) {
  button.onclick = once(() => leave("label", { id: state.current.id, label: button.id }));
}
part("viewer").classList.add("moving");

await start({ draw, hint });

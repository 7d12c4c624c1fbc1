// The classes or kinds, and the tools, of which one each is chosen.

import { breakable, element, fill, part } from "./dom.js";
import { redraw, state } from "./link.js";
import { send } from "./page.js";

const KEYS = "1234567890";
const modes = [...part("modes").children];
let chosenName = null;
export let mode = modes[0].id;

export const chosen = () => state.names.find(({ name }) => name === chosenName) ?? state.names[0];

function choose(name, tool = modes[0].id) {
  [chosenName, mode] = [name, tool];
  redraw();
}

export function drawNames() {
  fill("classes", state.names, () =>
    state.names.map(({ name, colour, count }, at) => {
      const swatch = element("span", { className: "swatch" });
      swatch.style.background = colour;
      const button = element(
        "button",
        { onclick: () => choose(name) },
        KEYS[at] ? element("kbd", {}, KEYS[at]) : "",
        swatch,
        element("span", { className: "name" }, ...breakable(name)),
        element("span", { className: "muted small" }, count),
      );
      button.dataset.key = KEYS[at] ?? "";
      return button;
    }),
  );
  state.names.forEach((each, at) => (part("classes").children[at].ariaPressed = each === chosen()));
  for (const each of modes) each.ariaPressed = each.id === mode;
}

export function pressForNames(key) {
  if (key === "n") part("new-class").focus();
  return key === "n";
}

// The server may trim or compose what was typed.
async function name(action, body, typed) {
  const before = state.names.map((each) => each.name);
  if (!(await send(action, body))) return false;
  choose(state.names.findLast((each) => !before.includes(each.name))?.name ?? typed.trim());
  return true;
}

for (const each of modes) each.onclick = () => choose(chosenName, each.id);

// The field keeps the focus, so that a second name runs no commands.
part("adding").onsubmit = async (event) => {
  event.preventDefault();
  const typed = part("new-class").value;
  part("new-class").value = "";
  if (typed && !(await name("add", { name: typed }, typed))) part("new-class").value ||= typed;
};
part("manage").onclick = () => {
  part("manage-title").textContent = `Rename or remove ${chosen().name}`;
  part("new-name").value = chosen().name;
  part("managing").showModal();
  part("new-name").select();
};
part("renaming").onsubmit = (event) => {
  event.preventDefault();
  part("managing").close();
  const typed = part("new-name").value;
  if (typed !== chosen().name) name("rename", { old: chosen().name, new: typed }, typed);
};
part("remove").onclick = () => {
  part("managing").close();
  send("remove", { name: chosen().name });
};
part("manage-close").onclick = () => part("managing").close();

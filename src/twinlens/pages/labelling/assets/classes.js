// The dialog that renames, merges, removes and browses a class.

import { counted, element, part, say } from "./dom.js";
import { grid } from "./grid.js";
import { act, state } from "./link.js";

const [dialog, chosen, field] = ["managing", "managed", "new-name"].map(part);

const selected = () => state.classes[chosen.selectedIndex];

export function manageClasses(name) {
  if (!state.classes.length) return;
  const each = (text) => state.classes.map((one) => element("option", { value: one.name }, text(one)));
  chosen.replaceChildren(...each((one) => `${one.name} (${one.labelled})`));
  part("class-names").replaceChildren(...each(() => ""));
  chosen.selectedIndex = Math.max(state.classes.findIndex((one) => one.name === name), 0);
  field.value = "";
  explain();
  dialog.dataset.revision = state.revision;
  dialog.showModal();
}

function explain() {
  const typed = field.value.trim();
  const merges = typed !== selected().name && state.classes.some(({ name }) => name === typed);
  say("rename", merges ? `Merge into ${typed}` : "Rename");
  say("remove", `Remove, with its ${counted(selected().labelled, "label")}`);
  part("rename").disabled = !typed || typed === selected().name;
}

async function change(action, body, told) {
  dialog.close();
  if (await act(action, { ...body, revision: Number(dialog.dataset.revision) })) {
    say("saved", `${told} Undo takes that back.`);
    if (grid.isOpen()) grid.close();
  }
}

chosen.onchange = field.oninput = explain;
part("renaming").onsubmit = (event) => {
  event.preventDefault();
  const [old, name] = [chosen.value, field.value.trim()];
  change("rename", { old, new: name }, `${old} is now ${name}.`);
};
part("remove").onclick = () => change("remove", { name: chosen.value }, `${chosen.value} is removed.`);
part("browse").onclick = () => {
  dialog.close();
  grid.open({ name: chosen.value, start: 0 });
};
part("manage-close").onclick = () => dialog.close();

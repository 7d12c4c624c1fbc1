// Undo and redo. Ticks that are not yet confirmed come first, and then the server's answers.

import { say } from "./dom.js";
import { act, redraw, settled, state } from "./link.js";

let [done, undone] = [[], []];
let latest = Promise.resolve();

export const canUndo = () => done.length > 0 || state.can_undo;
export const canRedo = () => undone.length > 0 || (!done.length && state.can_redo);
export const forgetDraft = () => ([done, undone] = [[], []]);

// Changes something that only this tab knows. `words` follow "Undid" or "Redid".
export function draft(words, set, before, after) {
  [done, undone] = [[...done, { words, set, before, after }], []];
  set(after);
  say("saved", "");
  redraw();
}

function step(action) {
  const isUndo = action === "undo";
  const change = (isUndo ? done : undone).pop();
  if (!change) {
    if (!(isUndo ? canUndo() : canRedo())) return;
    forgetDraft();
    return act(action);
  }
  (isUndo ? undone : done).push(change);
  change.set(isUndo ? change.before : change.after);
  say("saved", `${isUndo ? "Undid" : "Redid"} ${change.words}.`);
  redraw();
}

// Each waits for its turn, so that none is dropped while an answer is on its way.
export const undo = () => (latest = latest.then(settled).then(() => step("undo")));
export const redo = () => (latest = latest.then(settled).then(() => step("redo")));

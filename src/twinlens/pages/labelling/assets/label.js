// The page as a whole: which view it shows, the list of classes, and the keys.

import { manageClasses } from "./classes.js";
import { breakable, counted, element, fill, once, part, say } from "./dom.js";
import { drawVerdict } from "./estimate.js";
import { setUpFinder } from "./finder.js";
import { grid } from "./grid.js";
import { act, connect, namesIn, state } from "./link.js";
import { single } from "./single.js";
import { zoomOn } from "./zoom.js";

const MANY_CLASSES = 16;
const BUTTON_OF = { g: "open-grid", l: "like", m: "manage", s: "skip", u: "undo", z: "zoom" };

const view = () => (grid.isOpen() ? grid : single);

function draw() {
  const [inGrid, noun] = [grid.isOpen(), state.tags ? ["tag"] : ["class", "classes"]];
  say("table", state.table);
  say(
    "progress",
    state.audit
      ? `Audit: ${state.labels.toLocaleString("en")} of ${counted(state.audit, "image")}`
      : `${counted(state.labels, "label")} · ${counted(state.classes.length, ...noun)} · ` +
          counted(state.images, "image"),
  );
  document.body.classList.toggle("in-grid", inGrid);
  for (const id of ["views", "like"]) part(id).hidden = Boolean(state.audit);
  for (const id of ["looking", "skip"]) part(id).hidden = inGrid;
  part("screenful").hidden = !inGrid;
  part("near").hidden = inGrid || Boolean(state.audit);
  part("past").hidden = inGrid || !state.recent.length;
  part("open-single").ariaPressed = !inGrid;
  part("open-grid").ariaPressed = inGrid;
  part("manage").disabled = !state.classes.length;
  part("save").disabled = !state.can_save;
  part("undo").disabled = !state.can_undo;
  part("new-class").placeholder = `Find or add a ${noun[0]}`;
  if (inGrid) single.forget();
  if (inGrid) part("like").disabled = part("zoom").disabled = false;
  view().draw();
  drawClasses();
  drawVerdict();
}

function drawClasses() {
  fill("classes", state.classes, () =>
    state.classes.map(({ name, labelled, key }) =>
      element(
        "button",
        { onclick: once(() => view().choose(name)) },
        key ? element("kbd", {}, key.toUpperCase()) : "",
        element("span", { className: "name" }, ...breakable(name)),
        element("span", { className: "muted small", title: counted(labelled, "label") }, labelled),
      ),
    ),
  );
  part("classes").classList.toggle("many", state.classes.length > MANY_CLASSES);
  const chosen = view().chosen();
  state.classes.forEach(({ name }, at) => {
    const button = part("classes").children[at];
    button.ariaPressed = chosen.has(name);
    button.ariaDisabled = !view().isReady();
    if (state.tags) button.onclick = () => view().choose(name);
  });
}

function openGrid() {
  const [name] = state.classes.length ? [...single.chosen(), state.classes[0].name] : [];
  const exists = state.classes.some((each) => each.name === name);
  if (grid.isOpen()) grid.close();
  else if (exists) grid.open({ name });
  else showAlike();
}

function showAlike() {
  const like = view().image();
  const names = namesIn(like?.label);
  if (like) grid.open({ like, name: names.length === 1 ? names[0] : undefined });
}

async function saveModel() {
  const button = part("save");
  button.disabled = true;
  button.textContent = "Saving…";
  if (await act("save")) say("saved", "The model, predictions and report are saved.");
  button.disabled = !state.can_save;
  button.textContent = "Save model";
}

function pressKey(event) {
  const { target } = event;
  if (!state || event.isComposing || event.altKey || target.closest("input, dialog")) return;
  const key = event.key.toLowerCase();
  if (event.repeat && !key.startsWith("arrow")) return key === "enter" && event.preventDefault();
  if (event.ctrlKey || event.metaKey) return key === "z" && part("undo").click();
  const named = state.classes.find((each) => each.key === key);
  const button = BUTTON_OF[key] && part(BUTTON_OF[key]);
  if (named) view().choose(named.name);
  else if (key === "enter" && !target.matches("button:not([role=checkbox])")) view().confirm();
  else if (key === "n" || key === "/") part("new-class").focus();
  else if (key === "escape" && grid.isOpen()) grid.close();
  else if (button && !button.closest("[hidden]")) button.click();
  else if (!(grid.isOpen() && grid.press(key))) return;
  event.preventDefault();
}

part("open-single").onclick = () => grid.isOpen() && grid.close();
part("open-grid").onclick = openGrid;
part("like").onclick = showAlike;
part("manage").onclick = () => manageClasses([...view().chosen()][0]);
part("zoom").onclick = part("picture").onclick = () => zoomOn(view().image());
part("undo").onclick = () => act("undo");
part("save").onclick = saveModel;
setUpFinder((name) => view().choose(name, true));
document.addEventListener("keydown", pressKey);
// After a click with the mouse, Enter should confirm rather than press that button again.
document.addEventListener("click", ({ detail, target }) => {
  if (detail) target.closest("button:not([role=checkbox])")?.blur();
});
// Zoom and Like mean the tile that has the focus.
for (const id of ["zoom", "like"]) part(id).onmousedown = (event) => event.preventDefault();

await connect(draw);
if (state && !state.classes.length) part("new-class").focus();

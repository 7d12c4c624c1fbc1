// One image over the whole window, at any scale. The browser's own scrolling moves it.

import { part, say } from "./dom.js";
import { address } from "./link.js";

const STEP = 1.5;
const LARGEST = STEP ** 8; // times the size that fits the window
const [dialog, pane, picture] = ["zooming", "zoom-pane", "zoomed"].map(part);

let scale = 1;

export function zoomOn(image) {
  if (!image) return;
  say("zoom-name", image.name);
  picture.hidden = true;
  picture.src = address(`/originals/${image.id}`);
  dialog.showModal();
  pane.focus();
}

// The point at (x, y) of the pane stays where it is.
function setScale(wanted, x = pane.clientWidth / 2, y = pane.clientHeight / 2) {
  const across = (pane.scrollLeft + x - picture.offsetLeft) / (picture.width || 1);
  const down = (pane.scrollTop + y - picture.offsetTop) / (picture.height || 1);
  const fitting = Math.min(pane.offsetWidth / picture.naturalWidth, pane.offsetHeight / picture.naturalHeight);
  scale = Math.min(Math.max(wanted, 1), LARGEST);
  picture.width = Math.floor(scale * fitting * picture.naturalWidth);
  picture.height = Math.floor(scale * fitting * picture.naturalHeight);
  pane.scrollTo(across * picture.width + picture.offsetLeft - x, down * picture.height + picture.offsetTop - y);
  say("zoom-scale", `${Math.round(100 * scale * fitting)}%`);
}

picture.onload = () => {
  picture.hidden = false;
  setScale(1);
};
part("zoom-in").onclick = () => setScale(scale * STEP);
part("zoom-out").onclick = () => setScale(scale / STEP);
part("zoom-close").onclick = () => dialog.close();
dialog.onkeydown = (event) => {
  if (event.ctrlKey || event.metaKey) return;
  const id = { "+": "zoom-in", "=": "zoom-in", "-": "zoom-out", z: "zoom-close" }[event.key.toLowerCase()];
  if (id) part(id).click();
  event.stopPropagation(); // or Z would open it again
};
pane.onwheel = (event) => {
  event.preventDefault();
  const { left, top } = pane.getBoundingClientRect();
  setScale(scale * STEP ** (-event.deltaY / 200), event.clientX - left, event.clientY - top);
};
pane.onpointermove = (event) => {
  if (event.buttons && event.pointerType === "mouse") pane.scrollBy(-event.movementX, -event.movementY);
};

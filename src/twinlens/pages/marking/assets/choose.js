// The question for a run that has no examples.

import { part } from "./dom.js";
import { address, fetched } from "./link.js";

const buttons = [...part("questions").children];

for (const button of buttons) {
  button.disabled = false; // a click before now would have been lost
  button.onclick = async () => {
    part("page").disabled = true;
    const isTaken = await fetched(address(`/choose/${button.value}`), { method: "POST" });
    if (isTaken) location.replace(address("/"));
    else part("page").disabled = false;
  };
}
document.onkeydown = ({ key, ctrlKey, metaKey, altKey }) => ctrlKey || metaKey || altKey || buttons[key - 1]?.click();

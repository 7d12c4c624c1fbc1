// The estimated accuracy, and its course.

import { fill, part, percent, say } from "./dom.js";
import { state } from "./link.js";

const SVG = "http://www.w3.org/2000/svg";

function shape(tag, attributes, text = "") {
  const made = document.createElementNS(SVG, tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.textContent = text;
  return made;
}

export function drawEstimate(estimates) {
  const last = estimates.at(-1);
  part("updating").hidden = !state.estimating;
  part("figures").hidden = !last;
  part("chart").toggleAttribute("hidden", !last);
  if (!last) {
    const needed = state.tags ? "ten images" : "two or more classes, most of them with two labels";
    say("basis", `Too few labels to tell. It takes ${needed}.`);
    return;
  }
  say("accuracy", percent(last.accuracy));
  say("basis", `${last.text} Chosen images are no random sample, and the grid's are the easy ones, so the rest may differ.`);
  fill("chart", estimates, () => chart(estimates));
}

function chart(estimates) {
  const [left, right, top, bottom] = [38, 412, 8, 112];
  const [first, last] = [estimates[0], estimates.at(-1)];
  const end = Math.max(last.labels, first.labels + 5);
  const x = (labels) => left + 4 + ((right - left - 8) * (labels - first.labels)) / (end - first.labels);
  const floor = Math.min(Math.floor(5 * Math.min(...estimates.map(({ low }) => low))) / 5, 0.8);
  const y = (share) => bottom - ((bottom - top) * (share - floor)) / (1 - floor);
  const along = (name) => estimates.map((each) => `${x(each.labels)},${y(each[name])}`);
  return [
    ...[floor, (floor + 1) / 2, 1].flatMap((share) => [
      shape("line", { class: "grid", x1: left, x2: right, y1: y(share), y2: y(share) }),
      shape("text", { x: left - 6, y: y(share) + 4, "text-anchor": "end" }, percent(share)),
    ]),
    shape("polygon", { class: "band", points: [...along("high"), ...along("low").reverse()].join(" ") }),
    shape("polyline", { class: "line", points: along("accuracy").join(" ") }),
    shape("circle", { cx: x(last.labels), cy: y(last.accuracy), r: 3.5 }),
    shape("text", { x: left, y: bottom + 16 }, first.labels),
    shape("text", { x: right, y: bottom + 16, "text-anchor": "end" }, `${end} labels`),
  ];
}

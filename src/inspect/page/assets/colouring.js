// What the colours of the boxes stand for, and their legend.
import { allNodes, content } from "./model.js";
import { announce, on, state } from "./state.js";
import { byId, html, timeText } from "./text.js";

const PRODUCTS = /MUL_MAT|OUT_PROD|ATTN|CONV/;
const REDUCTIONS = /NORM|SOFT_MAX|SUM|MEAN|POOL|ARG|TOP_K|ENTROPY/;
const KIND_NAMES = ["product", "reduction", "view", "unchecked", "wrong"];
/** page.css has a class for each. */
const DEVICE_COLOURS = 6;
const TIME_PERCENTS = [0, 0.03, 0.1, 0.3, 1, 3, 10];

/** Of all graphs, so that a device keeps its colour. */
const deviceNames = [...new Set(allNodes.flatMap((node) => node.devices))];
const deviceStyle = (name) => `painted device-${deviceNames.indexOf(name) % DEVICE_COLOURS}`;
const timeStyle = (step) => `painted time-${step}`;

function kindOf(node) {
  if (PRODUCTS.test(node.op)) return "product";
  return REDUCTIONS.test(node.op) ? "reduction" : "";
}

function paintByDevice({ devices }) {
  const names = [...devices];
  return { style: names.length === 1 ? deviceStyle(names[0]) : "", note: names.join("+") };
}

function paintByTime({ seconds }) {
  if (!seconds) return {};
  const percent = (100 * seconds) / state.graph.root.seconds;
  const step = TIME_PERCENTS.findLastIndex((least) => percent >= least);
  return { style: timeStyle(step), note: timeText(seconds) };
}

function timeLegend() {
  const { seconds } = state.graph.root;
  if (!seconds) return [["", "No op was replayed"]];
  const text = (least) => (least > 0 ? `≥ ${least}%` : "less");
  const steps = TIME_PERCENTS.map((least, step) => [timeStyle(step), text(least)]).reverse();
  return [["", `Share of ${timeText(seconds)} on ${content.timedDevice}`], ...steps];
}

/** `paint` gives a box's classes, and a note that says the same in words. */
const COLOURINGS = [
  {
    name: "Op",
    paint: (item) => ({ style: item.children || item.isView ? "" : kindOf(item) }),
    legend: () => KIND_NAMES.map((kind) => [kind, kind]),
  },
  {
    name: "Device",
    paint: paintByDevice,
    legend: () => [...state.graph.root.devices].map((name) => [deviceStyle(name), name]),
  },
  { name: "Time", paint: paintByTime, legend: timeLegend },
];

let colouring = COLOURINGS[0];

/** Of a node or a scope. */
export const paintOf = (item) => ({ style: "", note: "", ...colouring.paint(item) });

function showLegend() {
  for (const [index, button] of [...byId("colourings").children].entries()) {
    button.setAttribute("aria-pressed", COLOURINGS[index] === colouring);
  }
  const entry = ([style, text]) => html("li", {}, style && html("i", { class: style }), text);
  byId("legend").replaceChildren(...colouring.legend().map(entry));
}

function chooseColouring(choice) {
  colouring = choice;
  showLegend();
  announce("colouring");
}

export function nextColouring() {
  chooseColouring(COLOURINGS[(COLOURINGS.indexOf(colouring) + 1) % COLOURINGS.length]);
}

export function startColouring() {
  const button = (choice) =>
    html("button", { type: "button", onclick: () => chooseColouring(choice) }, choice.name);
  byId("colourings").append(...COLOURINGS.map(button));
  on("selection", showLegend);
}

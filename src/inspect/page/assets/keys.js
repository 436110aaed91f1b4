// The keyboard. The help dialog is made from the same table.
import { nextColouring } from "./colouring.js";
import { fit, zoomBy } from "./diagram.js";
import { selectNext } from "./finder.js";
import { ancestors, content, counterpart, drawnNode, wrongNodes } from "./model.js";
import { nextMetric } from "./plot.js";
import { select, setAllOpen, showGraph, state, toggle, toggleTheme } from "./state.js";
import { byId, html } from "./text.js";

function closeAroundSelection() {
  const path = ancestors(drawnNode(state.selected) ?? state.graph.root);
  const closed = path.findIndex((scope) => !scope.isOpen);
  toggle(path.at(closed < 0 ? -1 : closed - 1));
}

function followEdge(step) {
  const { sources = [], readers = [] } = state.selected ?? {};
  select(step > 0 ? readers[0] : (sources.find((source) => source.op) ?? sources[0]));
}

const stepGraph = (step) => showGraph(content.graphs[content.graphs.indexOf(state.graph) + step]);
const stepNode = (step) => selectNext(state.graph.nodes, step);

/** The keys, what they do, and the action: it gets 1 for the first key and -1 for the second. */
const BINDINGS = [
  [["/"], "Search", () => byId("search").select()],
  [["n", "N"], "Next, previous match", (step) => selectNext([...state.matches], step)],
  [["w", "W"], "Next, previous wrong op", (step) => selectNext(wrongNodes, step)],
  [["j", "k"], "Next, previous node", stepNode],
  [["ArrowDown", "ArrowUp"], "The same", stepNode],
  [["ArrowRight", "ArrowLeft"], "To a reader, to a source", followEdge],
  [
    ["]", "["],
    "This node in the next, previous layer",
    (step) => state.selected && select(counterpart(state.selected, step)),
  ],
  [["g", "G"], "Next, previous graph", stepGraph],
  [
    ["c", "o"],
    "Collapse, open the group around the node",
    (step) => (step > 0 ? closeAroundSelection() : select(state.selected)),
  ],
  [["e", "E"], "Expand, collapse all", (step) => setAllOpen(step > 0)],
  [["+", "-"], "Zoom in, out", (step) => zoomBy(1.25 ** step)],
  [["f"], "Fit", fit],
  [["b"], "Colour the boxes by op, device or time", nextColouring],
  [["p"], "Plot the next figure", nextMetric],
  [["t"], "Light or dark", toggleTheme],
  [["i"], "About this graph", () => showGraph(state.graph)],
  [["?"], "These keys", () => byId("help").showModal()],
];
const ARROWS = { ArrowDown: "↓", ArrowUp: "↑", ArrowRight: "→", ArrowLeft: "←" };

function press(event) {
  const takers = event.key.startsWith("Arrow") ? "input, select" : "input";
  const isElsewhere = event.target.matches?.(takers) || byId("help").open;
  // AltGr, with which some keyboards type brackets, arrives as Ctrl and Alt.
  if (isElsewhere || event.metaKey || event.ctrlKey !== event.altKey) return;
  const binding = BINDINGS.find(([keys]) => keys.includes(event.key));
  if (!binding) return;
  event.preventDefault();
  const [keys, , act] = binding;
  act(event.key === keys[0] ? 1 : -1);
}

export function startKeys() {
  addEventListener("keydown", press);
  for (const [keys, meaning] of BINDINGS) {
    const names = keys.map((key) => ARROWS[key] ?? key).join(" ");
    byId("key-list").append(html("dt", {}, meaning), html("dd", {}, names));
  }
  byId("open-help").addEventListener("click", () => byId("help").showModal());
  byId("help").addEventListener("click", () => byId("help").close());
}

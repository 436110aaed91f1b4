// The search, and without a query the lists of the nodes that deserve a look.
import { content, firstNan, magnitudeOf, siteOf, uncheckedNodes, wrongNodes } from "./model.js";
import { tensorList } from "./rows.js";
import { announce, on, select, state } from "./state.js";
import { byId, countText, html, numberText, timeText, typeText } from "./text.js";

function searchText(tensor) {
  const { op, name, group, verdict, device, weight } = tensor;
  const words = [op ?? "leaf", name, typeText(tensor), group, siteOf(tensor), verdict, device];
  tensor.searchText ??= [...words, weight?.type].join("\n").toLowerCase();
  return tensor.searchText;
}

/** Every word must occur. "#12" is node 12, and quotes make one word of several. */
function search(query) {
  const words = (query.toLowerCase().match(/"[^"]+"|\S+/g) ?? []).map((word) =>
    word.replace(/^"(.+)"$/, "$1"),
  );
  const has = (tensor, word) =>
    /^#\d+$/.test(word) ? tensor.id === Number(word.slice(1)) : searchText(tensor).includes(word);
  if (words.length === 0) return [];
  return state.graph.tensors.filter((tensor) => words.every((word) => has(tensor, word)));
}

function placeText({ graph, id, op }) {
  if (op === undefined) return "";
  return graph === state.graph ? `#${id}` : `graph ${graph.number}`;
}

function leaders(measureOf) {
  const nodes = state.graph.nodes.filter((node) => !node.isView && measureOf(node) > 0);
  return nodes.sort((a, b) => measureOf(b) - measureOf(a)).slice(0, 6);
}

function overview() {
  const secondsOf = (node) => node.seconds;
  return [
    ...tensorList(`Wrong (${countText(wrongNodes.length)})`, wrongNodes, placeText, 12),
    ...tensorList("First NaN", firstNan ? [firstNan] : [], placeText, 1),
    ...tensorList(`Unchecked (${countText(uncheckedNodes.length)})`, uncheckedNodes, placeText, 6),
    ...tensorList("Largest values", leaders(magnitudeOf), (x) => numberText(magnitudeOf(x), 3), 6),
    ...tensorList("Slowest", leaders(secondsOf), (node) => timeText(node.seconds), 6),
  ];
}

function showResults() {
  const query = byId("search").value.trim();
  const found = search(query);
  const where = content.graphs.length > 1 ? ` in graph ${state.graph.number}` : "";
  const heading = `${countText(found.length)} found${where}`;
  const results =
    found.length > 0 ? tensorList(heading, found, placeText, 200) : [html("h3", {}, heading)];
  byId("results").replaceChildren(...(query ? results : overview()));
  byId("results").querySelector("[aria-current=true]")?.scrollIntoView({ block: "nearest" });
  state.matches = new Set(found);
  announce("matches");
}

/** Selects the tensor `step` places after the selected one in `tensors`, wrapping around. */
export function selectNext(tensors, step) {
  const place = tensors.indexOf(state.selected);
  select(tensors.at(place < 0 ? Math.min(step, 0) : (place + step) % tensors.length));
}

export function startFinder() {
  on("selection", showResults);
  byId("search").addEventListener("input", showResults);
  byId("search").addEventListener("keydown", (event) => {
    const step = { Enter: 1, ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (step) selectNext([...state.matches], step);
    if (event.key === "Enter" || event.key === "Escape") event.target.blur();
  });
}

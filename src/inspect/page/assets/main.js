// Starts the panes, and opens on the node in the address, or else on the first wrong op.
import { startColouring } from "./colouring.js";
import { startDiagram } from "./diagram.js";
import { startFinder } from "./finder.js";
import { startInspector } from "./inspector.js";
import { startKeys } from "./keys.js";
import { allNodes, content, findTensor, firstNan, uncheckedNodes, wrongNodes } from "./model.js";
import { startPlot } from "./plot.js";
import { announce, on, select, showGraph, state, toggleTheme } from "./state.js";
import { byId, countText, html, plural } from "./text.js";

function showStatus() {
  const status = byId("status");
  const suspects = wrongNodes.length > 0 ? wrongNodes : uncheckedNodes;
  const verdict = suspects[0]?.verdict ?? "right";
  const count = (...verdicts) => allNodes.filter((node) => verdicts.includes(node.verdict)).length;
  const judged = plural(count("right", "wrong", "unchecked"), "node");
  const share = suspects.length > 0 ? `${countText(suspects.length)} of` : "All";
  const rest = count("omitted") > 0 ? `; ${countText(count("omitted"))} more left out` : "";
  status.className = `badge ${verdict}`;
  status.textContent = `${share} ${judged} ${verdict}${rest}`;
  status.addEventListener("click", () => select(suspects[0]));
}

function startHeader() {
  document.title = `${content.title} · einloom`;
  byId("title").textContent = content.title;
  byId("command").textContent = content.command;
  byId("command").title = content.command;
  for (const { number, nodeCount, root } of content.graphs) {
    const wrong = root.wrongCount > 0 ? `, ${root.wrongCount} wrong` : "";
    byId("graphs").append(
      html("option", {}, `Graph ${number}: ${plural(nodeCount, "node")}${wrong}`),
    );
  }
  byId("graphs").addEventListener("change", ({ target }) => {
    showGraph(content.graphs[target.selectedIndex]);
  });
  on("selection", () => {
    byId("graphs").selectedIndex = content.graphs.indexOf(state.graph);
  });
  showStatus();
  byId("theme").addEventListener("click", toggleTheme);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => announce("theme"));
}

/** "#0/3" is node 3 of graph 0. */
function linkedTensor() {
  const [, graph, id] = location.hash.match(/^#(\d+)\/(\d+)$/) ?? [];
  return findTensor(Number(graph), Number(id));
}

function updateAddress() {
  const { graph, selected } = state;
  history.replaceState(null, "", selected ? `#${graph.number}/${selected.id}` : "#");
}

const opening = linkedTensor() ?? wrongNodes[0] ?? firstNan;
startHeader();
startColouring();
startDiagram();
startInspector();
startFinder();
startPlot();
startKeys();
if (opening) select(opening);
else showGraph(state.graph);
on("selection", updateAddress);
addEventListener("hashchange", () => select(linkedTensor()));

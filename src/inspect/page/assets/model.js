// The content that content.cpp wrote, with its indices turned into references.
import { byId } from "./text.js";

export const content = JSON.parse(byId("content").textContent);

/** Fills in each scope's children and totals. In `items`, a negative number is a scope. */
function linkScope(graph, scope) {
  scope.children = scope.items.map((item) =>
    item < 0 ? linkScope(graph, graph.scopes[-item]) : graph.tensors[item],
  );
  Object.assign(scope, { nodeCount: 0, wrongCount: 0, seconds: 0, devices: new Set() });
  scope.omittedCount = 0;
  for (const child of scope.children) {
    child.parent = scope;
    scope.nodeCount += child.children ? child.nodeCount : 1;
    scope.wrongCount += child.children ? child.wrongCount : Number(child.verdict === "wrong");
    scope.omittedCount += child.children ? child.omittedCount : Number(child.verdict === "omitted");
    scope.seconds += child.seconds ?? 0;
    for (const device of child.devices) scope.devices.add(device);
  }
  return scope;
}

function linkGraph(graph) {
  graph.nodes = graph.tensors.slice(0, graph.nodeCount);
  for (const [id, tensor] of graph.tensors.entries()) {
    Object.assign(tensor, { id, graph, readers: [] });
    const summary = content.summaries[tensor.summary];
    tensor.isWithheld = summary?.isWithheld;
    tensor.summary = tensor.isWithheld ? undefined : summary;
    tensor.stack = graph.stacks[tensor.stack] ?? [];
  }
  for (const node of graph.nodes) {
    node.weight = graph.tensors[node.weight];
    node.devices = node.isView ? [] : [node.device];
    node.sources = [...node.sources, ...node.reads.filter((id) => !node.sources.includes(id))].map(
      (id) => graph.tensors[id],
    );
    for (const source of new Set(node.sources)) source.readers.push(node);
  }
  graph.root = linkScope(graph, graph.scopes[0]);
  graph.root.isOpen = true;
}

for (const graph of content.graphs) linkGraph(graph);

export const allNodes = content.graphs.flatMap((graph) => graph.nodes);
export const wrongNodes = allNodes.filter((node) => node.verdict === "wrong");
export const uncheckedNodes = allNodes.filter((node) => node.verdict === "unchecked");

export function findTensor(graphNumber, id) {
  return content.graphs.find((graph) => graph.number === graphNumber)?.tensors[id];
}

export const firstNan = findTensor(content.firstNan?.graph, content.firstNan?.node);

/** The scopes around a node or a scope, outermost first. */
export function ancestors(item) {
  return item.parent ? [...ancestors(item.parent), item.parent] : [];
}

/** Leaves are not drawn: their first reader stands for them. */
export const drawnNode = (tensor) => (tensor?.op === undefined ? tensor?.readers[0] : tensor);

export function siteOf({ stack }) {
  return stack.length === 0 ? "" : stack[0].line || stack[0].function;
}

export function magnitudeOf({ summary }) {
  return summary && Math.max(-summary.lowest, summary.highest);
}

/** The node that has the same place in the next or the previous turn of a repeat. */
export function counterpart(node, step) {
  const path = [...ancestors(node), node];
  const repeat = path.findLast((scope) => scope.kind === "repeat");
  if (!repeat) return undefined;
  const nodesOf = (item) => (item.children ? item.children.flatMap(nodesOf) : [item]);
  const turnsOf = (scope) => scope.children.flatMap((x) => (x.kind === "part" ? turnsOf(x) : [x]));
  const nodes = nodesOf(repeat);
  return nodes[nodes.indexOf(node) + (step * nodes.length) / turnsOf(repeat).length];
}

// What the user is looking at. The panes listen for its changes, and know nothing of each other.
import { ancestors, content, drawnNode } from "./model.js";

export const state = {
  graph: content.graphs[0],
  /** A node or a leaf of that graph, or undefined. */
  selected: undefined,
  /** The tensors that the search finds. */
  matches: new Set(),
};

const listeners = { selection: [], scopes: [], matches: [], colouring: [], theme: [] };

export function on(change, listener) {
  listeners[change].push(listener);
}

export function announce(change, detail) {
  for (const listener of listeners[change]) listener(detail);
}

/** Opens the scopes around it. Does nothing for undefined, so callers need not check. */
export function select(tensor) {
  if (!tensor) return;
  Object.assign(state, { graph: tensor.graph, selected: tensor });
  for (const scope of ancestors(drawnNode(tensor) ?? tensor)) scope.isOpen = true;
  announce("selection");
}

export function showGraph(graph) {
  if (!graph) return;
  Object.assign(state, { graph, selected: undefined });
  announce("selection");
}

export function toggle(scope) {
  if (!scope?.parent) return;
  scope.isOpen = !scope.isOpen;
  announce("scopes", scope);
}

export function setAllOpen(isOpen) {
  for (const scope of state.graph.scopes) scope.isOpen = isOpen || !scope.parent;
  announce("scopes");
}

export function toggleTheme() {
  const { style } = document.documentElement;
  const prefersDark = matchMedia("(prefers-color-scheme: dark)").matches;
  const isDark = style.colorScheme ? style.colorScheme === "dark" : prefersDark;
  style.colorScheme = isDark ? "light" : "dark";
  announce("theme");
}

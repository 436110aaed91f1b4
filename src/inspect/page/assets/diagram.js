// The drawing of the graph. Only what lies near the window is in the document.
import { paintOf } from "./colouring.js";
import { BOX_WIDTH, edgePath, HEADER_HEIGHT, locate, measure } from "./geometry.js";
import { ancestors, drawnNode } from "./model.js";
import { on, select, setAllOpen, state, toggle } from "./state.js";
import { byId, clamp, html, plural, shortened, svg, timeText, typeText } from "./text.js";

const LETTER_WIDTH = 6.63;
const LETTERS = Math.floor((BOX_WIDTH - 14) / LETTER_WIDTH);

/** A point of the diagram is on the screen at `x + zoom * point`. */
const camera = { x: 0, y: 0, zoom: 1 };
/** The graph and the part of it that are in the document. */
const drawn = { graph: undefined, region: undefined };

const overlaps = (a, b) =>
  a.x < b.x + b.width && b.x < a.x + a.width && a.y < b.y + b.height && b.y < a.y + a.height;

const contains = (a, b) =>
  a.x <= b.x && b.x + b.width <= a.x + a.width && a.y <= b.y && b.y + b.height <= a.y + a.height;

/** What the window shows of the diagram, grown by `margin` pixels on every side. */
function visibleRegion(margin) {
  const { width, height } = byId("diagram").getBoundingClientRect();
  return {
    x: (-camera.x - margin) / camera.zoom,
    y: (-camera.y - margin) / camera.zoom,
    width: (width + 2 * margin) / camera.zoom,
    height: (height + 2 * margin) / camera.zoom,
  };
}

const label = (x, y, style, text) => svg("text", { x, y, class: style }, text);

/** A line with `right` flush right, and as much of `left` as there is room for. */
function line(y, style, left, right) {
  const tail = shortened(right, LETTERS - Math.min(left.length, 14) - 1);
  return [
    label(8, y, style, shortened(left, LETTERS - tail.length - 1)),
    label(BOX_WIDTH - 7, y, "faint end", tail),
  ];
}

function nodeBox(node, { width, height }) {
  const { style, note } = paintOf(node);
  const isMarked = ["wrong", "unchecked", "omitted", "skipped"].includes(node.verdict);
  const mark = isMarked ? node.verdict : node.isView ? "view" : "";
  const weight = node.weight ? `\nweight: ${node.weight.name} ${typeText(node.weight)}` : "";
  return svg(
    "g",
    { class: `box node ${style} ${mark}`, "data-node": node.id, onclick: () => select(node) },
    svg("title", {}, `${node.op} ${node.name}\n${typeText(node)}${weight}`),
    svg("rect", { width, height, rx: 6 }),
    ...line(16, "strong", node.op, typeText(node)),
    ...line(32, "", node.name, note || `#${node.id}`),
    node.weight && weightTag(node.weight),
  );
}

/** Sits on the upper edge, left of where edges arrive. */
function weightTag({ type }) {
  const text = shortened(type.toUpperCase(), 8);
  return svg(
    "g",
    { class: "weight" },
    svg("rect", { x: 4, y: -11, width: text.length * LETTER_WIDTH + 6, height: 15, rx: 4 }),
    label(8, -1, "", text),
  );
}

function inputBox(node, { width, height }) {
  return svg(
    "g",
    { class: "box input", onclick: () => select(node) },
    svg("title", {}, `From outside this group: ${node.op} ${node.name}`),
    svg("rect", { width, height, rx: height / 2 }),
    ...line(15, "faint", `↓ ${node.name || node.op}`, `#${node.id}`),
  );
}

function turnsText(scope) {
  const count = (of) => of.children.reduce((n, x) => n + (x.kind === "part" ? count(x) : 1), 0);
  return scope.kind === "repeat" ? `×${count(scope)}` : "";
}

function scopeBox(scope, { width, height }) {
  const painting = paintOf(scope);
  const isOmitted = scope.omittedCount === scope.nodeCount;
  const mark = scope.wrongCount ? "wrong" : isOmitted ? "omitted" : "";
  const attributes = {
    class: `box scope ${painting.style} ${mark}`,
    onclick: () => toggle(scope),
  };
  const time = scope.seconds ? timeText(scope.seconds) : "";
  const gap = scope.omittedCount ? `${isOmitted ? "all" : scope.omittedCount} left out` : "";
  const note = scope.wrongCount ? `${scope.wrongCount} wrong` : painting.note || gap || time;
  if (scope.isOpen) {
    const letters = (width - 30) / LETTER_WIDTH - note.length;
    return svg(
      "g",
      attributes,
      svg("rect", { width, height: HEADER_HEIGHT, rx: 8 }),
      label(10, 19, "strong", shortened(`▾ ${scope.label} ${turnsText(scope)}`, letters)),
      label(width - 10, 19, "faint end", note),
    );
  }
  const sheets = scope.kind === "repeat" ? [8, 4, 0] : [0];
  return svg(
    "g",
    attributes,
    svg("title", {}, scope.label),
    ...sheets.map((offset) => svg("rect", { x: offset, y: offset, width, height, rx: 8 })),
    ...line(19, "strong", `▸ ${scope.label}`, turnsText(scope)),
    ...line(36, "", plural(scope.nodeCount, "node"), note),
  );
}

function halo({ width, height }) {
  const size = { width: width + 8, height: height + 8 };
  return svg("rect", { class: "halo", x: -4, y: -4, ...size, rx: 9 });
}

/** `region` is relative to the scope's corner. `path` leads to the selected node. */
function scopeContents(scope, region, path) {
  const { boxes, edges } = scope.geometry;
  const chosen = scope.children.findIndex((child) => path.includes(child) && !child.isOpen);
  const group = svg("g", {});
  for (const edge of edges) {
    if (boxes[edge.to].y < region.y || boxes[edge.from].y > region.y + region.height) continue;
    const style = edge.from === chosen || edge.to === chosen ? "edge lit" : "edge";
    group.append(svg("path", { class: style, d: edgePath(scope.geometry, edge) }));
  }
  const undrawn = new Map(scope.undrawn);
  for (const [index, box] of boxes.entries()) {
    if (!overlaps(box, region)) continue;
    const holder = svg("g", { transform: `translate(${box.x} ${box.y})` });
    const child = scope.children[index];
    if (child?.isOpen) {
      const inner = { ...region, x: region.x - box.x, y: region.y - box.y };
      holder.append(svg("rect", { class: "frame", width: box.width, height: box.height, rx: 8 }));
      holder.append(scopeContents(child, inner, path));
    }
    const input = state.graph.nodes[scope.inputs[index - scope.children.length]];
    const face = child ? (child.children ? scopeBox : nodeBox)(child, box) : inputBox(input, box);
    if (index === chosen) face.insertBefore(halo(box), face.querySelector(".weight"));
    if (undrawn.has(index)) {
      face.append(label(box.width, box.height + 13, "faint end", `+${undrawn.get(index)} edges`));
    }
    holder.append(face);
    group.append(holder);
  }
  return group;
}

function selectedPath() {
  const node = drawnNode(state.selected);
  return node ? [...ancestors(node), node] : [];
}

/** Shows the camera's view, and draws again if `isStale` or if the view has left the drawing. */
function show(isStale) {
  const scene = byId("scene");
  scene.setAttribute("transform", `translate(${camera.x} ${camera.y}) scale(${camera.zoom})`);
  if (!isStale && contains(drawn.region, visibleRegion(0))) return;
  Object.assign(drawn, { graph: state.graph, region: visibleRegion(400) });
  scene.replaceChildren(scopeContents(state.graph.root, drawn.region, selectedPath()));
}

function centreOn(box) {
  const { width, height } = byId("diagram").getBoundingClientRect();
  camera.x = width / 2 - camera.zoom * (box.x + box.width / 2);
  camera.y = Math.max(height / 2 - (camera.zoom * box.height) / 2, 20) - camera.zoom * box.y;
}

function frame(box, leastZoom) {
  const { width, height } = byId("diagram").getBoundingClientRect();
  camera.zoom = clamp(Math.min(width / box.width, (height - 40) / box.height), leastZoom, 1);
  centreOn(box);
}

export function fit() {
  frame(locate(state.graph.root), 0.1);
  show(true);
}

export function zoomBy(factor, point) {
  const { left, top, width, height } = byId("diagram").getBoundingClientRect();
  const [x, y] = point ? [point.clientX - left, point.clientY - top] : [width / 2, height / 2];
  const step = clamp(camera.zoom * factor, 0.1, 2.5) / camera.zoom;
  camera.x = x - (x - camera.x) * step;
  camera.y = y - (y - camera.y) * step;
  camera.zoom *= step;
  show(false);
}

function panBy(x, y) {
  camera.x += x;
  camera.y += y;
  show(false);
}

function showCrumbs() {
  const crumb = (scope) =>
    html(
      "button",
      { type: "button", title: "Collapse (c)", onclick: () => toggle(scope) },
      `▾ ${shortened(scope.label, 30)}`,
    );
  const path = selectedPath();
  const open = path.slice(
    1,
    path.findIndex((item) => !item.isOpen),
  );
  byId("crumbs").replaceChildren(...open.map(crumb));
}

function followSelection() {
  const node = drawnNode(state.selected);
  measure(state.graph.root);
  if (!node) {
    frame(locate(state.graph.root), 0.7);
  } else if (drawn.graph !== state.graph || !contains(visibleRegion(-30), locate(node))) {
    camera.zoom = Math.max(camera.zoom, 0.8);
    centreOn(locate(node));
  }
  show(true);
  showCrumbs();
}

/** Keeps the top of a scope that opens or closes in its place on the screen, if it is in view. */
function followScopes(scope) {
  if (!scope) {
    measure(state.graph.root);
    const node = drawnNode(state.selected);
    if (node) centreOn(locate(node));
    else frame(locate(state.graph.root), 0.7);
  } else {
    const before = locate(scope);
    measure(state.graph.root);
    const after = locate(scope);
    camera.x -= camera.zoom * (after.x + after.width / 2 - before.x - before.width / 2);
    camera.y -= camera.zoom * (after.y - before.y);
    if (!overlaps(visibleRegion(-30), after)) centreOn(after);
  }
  show(true);
  showCrumbs();
}

function drag(start) {
  const diagram = byId("diagram");
  const moves = new AbortController();
  let last = start;
  const move = (event) => {
    const [x, y] = [event.clientX - last.clientX, event.clientY - last.clientY];
    if (last === start && Math.hypot(x, y) < 4) return;
    diagram.setPointerCapture(event.pointerId); // so that the drag does not end in a click
    last = event;
    panBy(x, y);
  };
  addEventListener("pointermove", move, { signal: moves.signal });
  for (const end of ["pointerup", "pointercancel"]) {
    addEventListener(end, () => moves.abort(), { signal: moves.signal });
  }
}

function scroll(event) {
  event.preventDefault();
  if (event.ctrlKey || event.metaKey) zoomBy(Math.exp(-clamp(event.deltaY, -30, 30) / 150), event);
  else panBy(-event.deltaX, -event.deltaY);
}

export function startDiagram() {
  on("selection", followSelection);
  on("scopes", followScopes);
  on("colouring", () => show(true));
  byId("diagram").addEventListener("pointerdown", drag);
  byId("diagram").addEventListener("wheel", scroll, { passive: false });
  byId("open-all").addEventListener("click", () => setAllOpen(true));
  byId("close-all").addEventListener("click", () => setAllOpen(false));
  byId("fit").addEventListener("click", fit);
  addEventListener("resize", () => show(false));
}

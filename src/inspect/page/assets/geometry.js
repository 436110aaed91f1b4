// Where things lie. Graphviz laid out each scope with all its children closed; an open child makes
// its row taller, and pushes that row's other boxes and edges aside.
import { ancestors, content } from "./model.js";
import { clamp } from "./text.js";

export const BOX_WIDTH = 200;
export const HEADER_HEIGHT = 30;
const NODE_HEIGHT = 40;
const SCOPE_HEIGHT = 46;
const INPUT_HEIGHT = 22;
const ROW_GAP = 22;
const PADDING = 16;

function sizeOf(child) {
  if (!child) return { width: BOX_WIDTH, height: INPUT_HEIGHT };
  if (child.isOpen) return measure(child);
  return { width: BOX_WIDTH, height: child.children ? SCOPE_HEIGHT : NODE_HEIGHT };
}

function stackRows(layout, sizes) {
  const rows = [];
  for (const [box, size] of sizes.entries()) {
    rows[layout.rows[box]] ??= { height: 0, growths: [] };
    const row = rows[layout.rows[box]];
    row.height = Math.max(row.height, size.height);
    const extra = size.width - BOX_WIDTH;
    if (extra > 0) row.growths.push({ centre: layout.centres[box], extra });
  }
  let y = HEADER_HEIGHT + PADDING - ROW_GAP;
  for (const [index, row] of rows.entries()) {
    const isBesideOpen = index > 0 && row.growths.length + rows[index - 1].growths.length > 0;
    row.top = y + ROW_GAP * (isBesideOpen ? 2 : 1);
    y = row.top + row.height;
  }
  return { rows, height: y + PADDING };
}

function pushed(row, x) {
  return row.growths.reduce((to, { centre, extra }) => to + (Math.sign(x - centre) * extra) / 2, x);
}

/** Sets and returns the geometry of an open scope, relative to its own corner. */
export function measure(scope) {
  const layout = content.layouts[scope.layout];
  const sizes = layout.rows.map((_, box) => sizeOf(scope.children[box]));
  const { rows, height } = stackRows(layout, sizes);
  const boxes = sizes.map(({ width, height }, box) => {
    const row = rows[layout.rows[box]];
    const x = pushed(row, layout.centres[box]) - width / 2;
    return { x, y: row.top, width, height, row: layout.rows[box] };
  });
  const edges = layout.edges.map(([from, to, crossings]) => ({
    from,
    to,
    crossings: crossings.map((x, step) => pushed(rows[layout.rows[from] + 1 + step], x)),
  }));
  const reach = [
    ...boxes.flatMap((box) => [box.x, box.x + box.width]),
    ...edges.flatMap((edge) => edge.crossings),
  ];
  const left = reach.reduce((a, b) => Math.min(a, b), reach[0] ?? 0) - PADDING;
  const right = reach.reduce((a, b) => Math.max(a, b), reach[0] ?? 0) + PADDING;
  for (const box of boxes) box.x -= left;
  for (const edge of edges) edge.crossings = edge.crossings.map((x) => x - left);
  scope.geometry = { width: right - left, height, rows, boxes, edges };
  return scope.geometry;
}

/** SVG path data. Edges run straight through rows, and bend only in the gaps between them. */
export function edgePath({ rows, boxes }, edge) {
  const [from, to] = [boxes[edge.from], boxes[edge.to]];
  const centre = (box) => box.x + box.width / 2;
  const leaning = (box, towards) => centre(box) + clamp((towards - centre(box)) / 5, -70, 70);
  const end = leaning(to, edge.crossings.at(-1) ?? centre(from));
  let x = leaning(from, edge.crossings[0] ?? centre(to));
  let path = `M${x} ${from.y + from.height}`;
  for (const [step, next] of [...edge.crossings, end].entries()) {
    const [above, below] = [rows[from.row + step], rows[from.row + step + 1]];
    const bottom = above.top + above.height;
    const middle = (bottom + below.top) / 2;
    path += `V${bottom}C${x} ${middle} ${next} ${middle} ${next} ${below.top}`;
    x = next;
  }
  return `${path}m-3 -5l3 5l3 -5`;
}

/** The box in the whole diagram of an item, or of the closed scope that hides it. */
export function locate(item) {
  const [root, ...path] = [...ancestors(item), item];
  let box = { x: 0, y: 0, ...root.geometry };
  for (const child of path) {
    const inner = child.parent.geometry.boxes[child.parent.children.indexOf(child)];
    box = { ...inner, x: box.x + inner.x, y: box.y + inner.y };
    if (!child.isOpen) break;
  }
  return box;
}

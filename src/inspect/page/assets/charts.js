// The histogram and the heat map of a tensor. summary.h describes their data.
import { magnitudeOf } from "./model.js";
import { clamp, colour, countText, html, numberText, plural } from "./text.js";

const ZERO_CELL = "_".charCodeAt(0);
const LEVELS = 31;
const MARKS = { "!": "#ff00d4", "+": "#ffd500", "-": "#8a93a3" };

const caption = (...parts) => html("figcaption", {}, ...parts.map((x) => html("span", {}, x)));

export function histogram({ lowest, highest, histogram: counts }) {
  const most = Math.max(...counts, 1);
  const boundary = (bin) => numberText(lowest + ((highest - lowest) * bin) / counts.length);
  // By the root, so that a single outlier still shows.
  const bar = (count, bin) =>
    html("div", {
      style: `height: ${count && Math.max(100 * Math.sqrt(count / most), 3)}%`,
      title: `${boundary(bin)} to ${boundary(bin + 1)}: ${countText(count)}`,
    });
  return html(
    "figure",
    {},
    html("div", { class: "histogram" }, ...counts.map(bar)),
    caption(numberText(lowest), numberText(highest)),
  );
}

function paint(canvas, { heatMap: cells, width }) {
  const context = canvas.getContext("2d");
  const [positive, negative] = [colour("positive"), colour("negative")];
  for (const [index, cell] of [...cells].entries()) {
    const level = cell.charCodeAt(0) - ZERO_CELL;
    context.globalAlpha = MARKS[cell] ? 1 : Math.abs(level) / LEVELS;
    context.fillStyle = MARKS[cell] ?? (level > 0 ? positive : negative);
    context.fillRect(index % width, Math.floor(index / width), 1, 1);
  }
}

/** A frame around the rows and columns that hold wrong elements. */
function faultFrame({ ne, fault: { first, last } }, rows) {
  const rowOf = (place) => (place[3] * ne[2] + place[2]) * ne[1] + place[1];
  const sides = {
    left: first[0] / ne[0],
    right: 1 - (last[0] + 1) / ne[0],
    top: rowOf(first) / rows,
    bottom: 1 - (rowOf(last) + 1) / rows,
  };
  const style = Object.entries(sides).map(([side, share]) => `${side}: ${100 * share}%`);
  return html("div", { class: "fault", style: style.join(";"), title: "The wrong elements" });
}

export function heatMap(tensor) {
  const { ne, summary } = tensor;
  const rows = ne[1] * ne[2] * ne[3];
  const height = summary.heatMap.length / summary.width;
  const style = `height: ${clamp(height * 8, 24, 150)}px`;
  const canvas = html("canvas", { width: summary.width, height, style });
  paint(canvas, summary);
  return html(
    "figure",
    {},
    html("div", { class: "heat-map" }, canvas, tensor.fault && faultFrame(tensor, rows)),
    caption(
      `${plural(rows, "row")} of ${countText(ne[0])}`,
      `blue to orange: ±${numberText(magnitudeOf(tensor), 3)}`,
    ),
  );
}

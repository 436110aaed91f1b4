// A figure of every node along the graph, on a logarithmic axis.
import { ancestors, content, drawnNode, magnitudeOf, wrongNodes } from "./model.js";
import { on, select, state } from "./state.js";
import { byId, clamp, colour, html, numberText, shortened, timeText } from "./text.js";

const METRICS = [
  {
    name: "Error",
    hint: "Each op's worst error on its own inputs, over what rounding explains",
    of: (node) => node.used,
    text: (x) => `${numberText(x, 2)}×`,
    limit: { value: 1, name: "tolerance" },
  },
  {
    name: "NMSE",
    hint: "Squared error over squared true values, of each op on its own inputs",
    of: (node) => node.nmse,
    text: (x) => numberText(x, 2),
  },
  {
    name: "Magnitude",
    hint: "The largest finite magnitude in each result",
    of: (node) => (node.isView ? undefined : magnitudeOf(node)),
    text: (x) => numberText(x, 3),
    limit: { value: 65504, name: "largest f16" },
  },
  {
    name: "Time",
    hint: content.timedDevice
      ? `Each op replayed alone on ${content.timedDevice}`
      : "No op was replayed",
    of: (node) => node.seconds,
    text: timeText,
  },
];
const MARGIN = { left: 58, right: 14, top: 18, bottom: 20 };

let metric = METRICS[0];

/** Maps nodes and values to the canvas. Zero lies on the floor, and infinity on the ceiling. */
function scales() {
  const { width, height } = byId("plot").getBoundingClientRect();
  const values = [...state.graph.nodes.map(metric.of), metric.limit?.value].map(Number);
  const powers = values.filter((x) => x > 0 && Number.isFinite(x)).map(Math.log10);
  const high = Math.floor(powers.reduce((a, b) => Math.max(a, b), powers[0] ?? 0)) + 1;
  // However large a value is, the limit stays on the axis, with room below it.
  const lowest = Math.min(high - 20, Math.floor(Math.log10(metric.limit?.value ?? Infinity)) - 3);
  const low = Math.max(Math.floor(powers.reduce((a, b) => Math.min(a, b), high - 1)), lowest);
  const floor = height - MARGIN.bottom;
  const step = (width - MARGIN.left - MARGIN.right) / Math.max(state.graph.nodeCount, 1);
  const share = (value) => clamp((Math.log10(value) - low) / (high - low), 0, 1);
  return {
    ...{ width, height, low, high, floor, step },
    x: (id) => MARGIN.left + (id + 0.5) * step,
    y: (value) => floor - (floor - MARGIN.top) * (Number.isNaN(value) ? 1 : share(value)),
  };
}

/** The runs of nodes that share an outermost group, as a layer's do. */
function bands() {
  const runs = [];
  for (const node of state.graph.nodes) {
    const scope = ancestors(node).find((x) => x.parent && ["group", "block"].includes(x.kind));
    if (runs.length > 0 && runs.at(-1).scope === scope) runs.at(-1).count += 1;
    else runs.push({ scope, first: node.id, count: 1 });
  }
  return runs.filter((run) => run.scope);
}

function drawBands(context, { x, step, floor }) {
  const [shade, muted] = [colour("canvas"), colour("muted")];
  let free = 0;
  for (const [index, { scope, first, count }] of bands().entries()) {
    const left = x(first - 0.5);
    context.fillStyle = shade;
    if (index % 2 === 0) context.fillRect(left, MARGIN.top, count * step, floor - MARGIN.top);
    if (left < free) continue;
    const name = shortened(scope.label, 20);
    context.fillStyle = muted;
    context.fillText(name, left + 2, floor + 14);
    free = left + context.measureText(name).width + 16;
  }
}

function drawAxis(context, { y, low, high, width }) {
  const rule = (value) =>
    context.fillRect(MARGIN.left, y(value), width - MARGIN.left - MARGIN.right, 1);
  context.textAlign = "right";
  const stride = Math.ceil((high - low) / 4);
  for (let power = Math.floor(high / stride) * stride; power >= low; power -= stride) {
    context.fillStyle = colour("line");
    rule(10 ** power);
    context.fillStyle = colour("muted");
    context.fillText(metric.text(10 ** power), MARGIN.left - 6, y(10 ** power) + 4);
  }
  if (metric.limit) {
    context.fillStyle = colour("unchecked");
    rule(metric.limit.value);
    context.fillText(metric.limit.name, width - MARGIN.right, y(metric.limit.value) - 4);
  }
}

function drawStems(context, { x, y, step, floor }, nodes, tone, leastRadius) {
  const radius = clamp(step / 2, leastRadius, 3);
  const [stems, heads] = [new Path2D(), new Path2D()];
  for (const node of nodes) {
    const value = metric.of(node) ?? (node.verdict === "wrong" ? Number.NaN : undefined);
    if (value === undefined) continue;
    const [left, top] = [x(node.id), y(Number(value))];
    stems.rect(left - 0.5, top, 1, floor - top);
    heads.roundRect(left - radius, top - radius, 2 * radius, 2 * radius, radius);
  }
  context.fillStyle = colour(tone);
  context.fill(heads);
  context.globalAlpha = 0.35;
  context.fill(stems);
  context.globalAlpha = 1;
}

function drawMarkers(context, { x, floor, width }) {
  context.fillStyle = colour("accent");
  for (const node of state.matches) {
    if (node.op !== undefined) context.fillRect(x(node.id) - 1, floor + 1, 2, 4);
  }
  const selected = drawnNode(state.selected);
  if (selected) context.fillRect(x(selected.id) - 1, MARGIN.top - 3, 2, floor - MARGIN.top + 3);
  const first = wrongNodes[0];
  if (first?.graph !== state.graph) return;
  const isLate = x(first.id) > width / 2;
  context.fillStyle = colour("wrong");
  context.textAlign = isLate ? "right" : "left";
  const text = isLate ? "first wrong op ▼" : "▼ first wrong op";
  context.fillText(text, x(first.id) + (isLate ? 5 : -5), 11);
}

function drawPlot() {
  const scale = scales();
  const canvas = byId("plot");
  canvas.width = scale.width * devicePixelRatio;
  canvas.height = scale.height * devicePixelRatio;
  const context = canvas.getContext("2d");
  context.scale(devicePixelRatio, devicePixelRatio);
  context.font = `11px ${getComputedStyle(canvas).fontFamily}`;
  const wrong = wrongNodes.filter((node) => node.graph === state.graph);
  drawBands(context, scale);
  drawAxis(context, scale);
  drawStems(context, scale, state.graph.nodes, "muted", 1.2);
  drawMarkers(context, scale);
  drawStems(context, scale, wrong, "wrong", 3);
}

/** A wrong node near the pointer wins, since a pixel may hold many nodes. */
function nodeAt(event) {
  const { x, y, step } = scales();
  const { left, top } = byId("plot").getBoundingClientRect();
  const across = (node) => Math.abs(x(node.id) - (event.clientX - left));
  const down = (node) => Math.abs(y(Number(metric.of(node) ?? 0)) - (event.clientY - top));
  const near = state.graph.nodes.filter((node) => across(node) <= Math.max(step / 2, 4));
  const cost = (node) =>
    node.verdict === "wrong" ? across(node) - 1000 : across(node) + down(node);
  return near.sort((a, b) => cost(a) - cost(b))[0];
}

function showReadout(node) {
  const value = node && metric.of(node);
  const figure = value === undefined ? "" : `: ${metric.text(Number(value))}`;
  byId("readout").textContent = node ? `#${node.id} ${node.op} ${node.name}${figure}` : metric.hint;
}

function showMetrics() {
  const button = (choice) =>
    html(
      "button",
      { type: "button", "aria-pressed": choice === metric, onclick: () => chooseMetric(choice) },
      choice.name,
    );
  byId("metrics").replaceChildren(...METRICS.map(button));
  showReadout();
}

function chooseMetric(choice) {
  metric = choice;
  showMetrics();
  drawPlot();
}

export function nextMetric() {
  chooseMetric(METRICS[(METRICS.indexOf(metric) + 1) % METRICS.length]);
}

export function startPlot() {
  showMetrics();
  on("matches", drawPlot); // which follows every change of the selection too
  on("theme", drawPlot);
  addEventListener("resize", drawPlot);
  byId("plot").addEventListener("click", (event) => select(nodeAt(event)));
  byId("plot").addEventListener("pointermove", (event) => showReadout(nodeAt(event)));
  byId("plot").addEventListener("pointerleave", () => showReadout());
}

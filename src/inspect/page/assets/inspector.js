// The pane that tells all about the selected tensor, or else about the graph.
import { heatMap, histogram } from "./charts.js";
import { content, firstNan, siteOf, wrongNodes } from "./model.js";
import { tensorList } from "./rows.js";
import { on, state } from "./state.js";
import { byId, countText, html, numberText, rankOf, timeText, typeText } from "./text.js";

/** Leaves out the fields without a value. */
function fields(entries, style = "") {
  const pair = ([name, value]) => (value ? [html("dt", {}, name), html("dd", {}, value)] : []);
  return html("dl", { class: style }, ...Object.entries(entries).flatMap(pair));
}

function boxText(first, last, ne) {
  const range = (low, axis) => (low === last[axis] ? low : `${low}..${last[axis]}`);
  return `[${first.slice(0, rankOf(ne)).map(range).join(" ")}]`;
}

function faultFields({ fault, ne }) {
  const [actual, expected] = [numberText(fault.actual, 7), numberText(fault.expected, 7)];
  return fields({
    where: boxText(fault.first, fault.last, ne),
    worst: `${boxText(fault.place, fault.place, ne)} is ${actual}, not ${expected}`,
    allowed: `±${numberText(fault.allowed, 2)}`,
  });
}

function finding(node) {
  const notes = [...(node.causes ?? []), ...(node.notes ?? [])];
  if (node === firstNan) notes.push("This is the first op that makes a NaN from inputs without.");
  if (!node.reason && notes.length === 0) return undefined;
  return html(
    "div",
    { class: `finding ${node.verdict}` },
    node.reason && html("p", {}, html("b", {}, node.reason)),
    node.fault && faultFields(node),
    ...notes.map((note) => html("p", {}, note)),
  );
}

function errorText({ nmse, used }) {
  if (nmse === undefined) return "";
  return `NMSE ${numberText(nmse, 2)}, ${numberText(used, 2)}× tolerance`;
}

function values(tensor) {
  const { summary, ne } = tensor;
  const heading = html("h3", {}, content.judgedDevice ? "Recorded values" : "Values");
  const absence = tensor.isWithheld
    ? "Withheld, since they may be token ids. einloom view --token-ids shows them."
    : "The capture holds none.";
  if (!summary) return [heading, html("div", { class: "muted" }, absence)];
  const elements = ne.reduce((a, b) => a * b);
  const figures = {
    mean: numberText(summary.mean),
    deviation: numberText(summary.deviation),
    elements: countText(elements),
    zeros: `${numberText((100 * summary.zeros) / elements, 3)}%`,
    NaN: summary.nans && countText(summary.nans),
    infinite: summary.infinities && countText(summary.infinities),
  };
  return [
    heading,
    fields(figures, "figures"),
    histogram(summary),
    html("h3", {}, "Heat map"),
    heatMap(tensor),
  ];
}

function callers({ stack }) {
  if (stack.length < 2) return [];
  const frame = (call) => html("div", { class: "name" }, `${call.function} ${call.line}`);
  return [html("h3", {}, "Call stack"), ...stack.map(frame)];
}

function tensorPane(tensor) {
  const verdict = tensor === wrongNodes[0] ? "first wrong op" : tensor.verdict;
  const time = tensor.seconds === undefined ? "" : timeText(tensor.seconds);
  return [
    html(
      "div",
      { class: "headline" },
      html("h2", {}, tensor.op ?? "Leaf"),
      tensor.op !== undefined && html("span", { class: "muted" }, `node ${tensor.id}`),
      verdict && html("span", { class: `badge ${tensor.verdict}` }, verdict),
    ),
    html("div", { class: "name" }, tensor.name),
    finding(tensor),
    fields({
      type: typeText(tensor),
      strides: tensor.nb?.join(" "),
      weight: tensor.weight && typeText(tensor.weight),
      parameters: tensor.parameters,
      site: siteOf(tensor),
      group: tensor.group,
      [content.judgedDevice ? "recorded" : "device"]: tensor.device,
      error: errorText(tensor),
      replay: time && `${time} on ${content.timedDevice}`,
    }),
    ...values(tensor),
    ...tensorList("Sources", tensor.sources ?? [], typeText, 20),
    ...tensorList("Read by", tensor.readers, (node) => `#${node.id}`, 100),
    ...callers(tensor),
  ];
}

function graphPane(graph) {
  const count = (verdict) => countText(graph.nodes.filter((x) => x.verdict === verdict).length);
  return [
    html("h2", {}, `Graph ${graph.number}`),
    html("p", { class: "muted" }, "Click a group or a node. Press ? for the keys."),
    fields({
      nodes: countText(graph.nodeCount),
      right: count("right"),
      wrong: count("wrong"),
      unchecked: count("unchecked"),
      "left out": graph.root.omittedCount > 0 && count("omitted"),
      judged: content.judgedDevice ? `on ${content.judgedDevice}` : "the recorded values",
      replay: content.timedDevice && `${timeText(graph.root.seconds)} on ${content.timedDevice}`,
      devices: [...graph.root.devices].join(", "),
      ggml: graph.ggml,
      program: content.command,
      ending: content.ending,
    }),
    ...content.notes.map((note) => html("p", { class: "finding" }, note)),
  ];
}

function showInspector() {
  const parts = state.selected ? tensorPane(state.selected) : graphPane(state.graph);
  byId("inspector").replaceChildren(...parts.filter(Boolean));
}

export function startInspector() {
  on("selection", showInspector);
  on("theme", showInspector);
}

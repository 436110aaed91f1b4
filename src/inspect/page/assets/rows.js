// A tensor as one line of a list.
import { select, state } from "./state.js";
import { html } from "./text.js";

function tensorRow(tensor, note) {
  const tone = tensor.verdict === "right" ? "" : (tensor.verdict ?? "");
  return html(
    "button",
    {
      type: "button",
      class: `row ${tone}`,
      title: tensor.name,
      "aria-current": tensor === state.selected,
      onclick: () => select(tensor),
    },
    html("b", {}, tensor.op ?? "leaf"),
    html("span", {}, tensor.name),
    html("i", {}, note),
  );
}

/** A heading and the first `most` rows, or nothing for no tensors. */
export function tensorList(heading, tensors, noteOf, most) {
  if (tensors.length === 0) return [];
  const rest = tensors.length - most;
  return [
    html("h3", {}, heading),
    ...tensors.slice(0, most).map((tensor) => tensorRow(tensor, noteOf(tensor))),
    ...(rest > 0 ? [html("div", { class: "muted" }, `and ${rest} more`)] : []),
  ];
}

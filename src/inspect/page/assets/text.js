// Making elements and wording numbers. A capture's text only ever becomes text nodes.

export const byId = (id) => document.getElementById(id);

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else element.setAttribute(name, value);
  }
  element.append(...children.filter(Boolean));
  return element;
}

/** Children that are false or empty are left out. */
export function html(tag, attributes, ...children) {
  return filled(document.createElement(tag), attributes, children);
}

export function svg(tag, attributes, ...children) {
  const element = document.createElementNS(byId("diagram").namespaceURI, tag);
  return filled(element, attributes, children);
}

/** What a variable of page.css is in the present theme, for a canvas. */
export function colour(name) {
  const probe = document.body.appendChild(html("i", { style: `color: var(--${name})` }));
  const { color } = getComputedStyle(probe);
  probe.remove();
  return color;
}

export const clamp = (x, low, high) => Math.min(Math.max(x, low), high);

export const countText = (count) => count.toLocaleString("en-US");

export const plural = (count, noun) => `${countText(count)} ${noun}${count === 1 ? "" : "s"}`;

/** Takes the strings that stand for infinity and NaN too. */
export function numberText(value, digits = 4) {
  const x = Number(value);
  if (!Number.isFinite(x)) return String(x).replace("Infinity", "inf");
  const rounded = Number(x.toPrecision(digits));
  const isPlain = x === 0 || (Math.abs(x) >= 1e-3 && Math.abs(x) < 1e6);
  return isPlain ? String(rounded) : rounded.toExponential().replace("e+", "e");
}

export function timeText(seconds) {
  if (seconds >= 1) return `${numberText(seconds, 3)} s`;
  if (seconds >= 1e-3) return `${numberText(seconds * 1e3, 3)} ms`;
  return `${numberText(seconds * 1e6, 3)} µs`;
}

/** Without the trailing dimensions of size 1. */
export function rankOf(ne) {
  return Math.max(1, ne.findLastIndex((size) => size !== 1) + 1);
}

export const typeText = ({ type, ne }) => `${type}[${ne.slice(0, rankOf(ne)).join(" ")}]`;

export function shortened(text, length) {
  return text.length <= length ? text : `${text.slice(0, Math.max(length - 1, 0))}…`;
}

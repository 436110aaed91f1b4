// What a user does with the page, and must then see. browser_test.cpp adds this to the page.
// biome-ignore-all lint/correctness/noUnusedVariables: browser_test.cpp names the functions

const one = (selector) => document.querySelector(selector);
const all = (selector) => [...document.querySelectorAll(selector)];
const selectedNode = () => one(".node:has(.halo)")?.dataset.node;
const scopeCalled = (label) => all(".scope").find((scope) => scope.textContent.includes(label));

function expectEqual(actual, expected) {
  if (actual !== expected) throw new Error(`got ${actual}, not ${expected}`);
}

function expectText(selector, ...parts) {
  const { textContent } = one(selector);
  for (const part of parts) {
    if (!textContent.includes(part)) throw new Error(`no "${part}" in "${textContent}"`);
  }
}

function expectSelected(node) {
  expectEqual(selectedNode(), String(node));
  const box = one(".halo").getBoundingClientRect();
  const pane = one("#diagram").getBoundingClientRect();
  expectEqual(box.top >= pane.top && box.bottom <= pane.bottom, true);
  expectEqual(box.left >= pane.left && box.right <= pane.right, true);
}

function expectNoOverlap() {
  const boxes = all(".box > rect:first-of-type").map((box) => box.getBoundingClientRect());
  const meet = (a, b) =>
    a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
  expectEqual(
    boxes.some((a) => boxes.some((b) => a !== b && meet(a, b))),
    false,
  );
}

function press(...keys) {
  for (const key of keys) {
    document.activeElement.dispatchEvent(new KeyboardEvent("keydown", { key, bubbles: true }));
  }
}

function click(element, place = {}) {
  element.dispatchEvent(new MouseEvent("click", { bubbles: true, ...place }));
}

function search(query) {
  press("/");
  document.activeElement.value = query;
  document.activeElement.dispatchEvent(new Event("input"));
}

function wrongOps() {
  expectSelected(8);
  expectText("#status", "2 of 18 nodes wrong");
  expectText("#inspector", "ADD", "out-2", "first wrong op", "model.cpp:41", "f32[8 4]", "layer 2");
  expectText("#inspector", "1 of 32 elements is wrong", "[3 2] is 100, not 19", "s on ggml:CPU");
  expectEqual(all(".histogram div").length, 40);
  const heat = one(".heat-map canvas").getContext("2d");
  expectEqual(heat.getImageData(3, 2, 1, 1).data[3], 255);
  expectEqual(one(".fault").style.left, "37.5%");

  press("w");
  expectSelected(15);
  expectText("#inspector", "NaN");
  press("[", "[");
  expectSelected(9);
  press("ArrowLeft");
  expectSelected(8);
  press("j", "j");
  expectSelected(10);
  expectEqual(location.hash, "#0/10");

  const plot = one("#plot").getBoundingClientRect();
  click(one("#plot"), { clientX: plot.left + 58 + ((plot.width - 72) * 8.5) / 18 });
  expectSelected(8);

  search('neg "layer 4"');
  expectText("#results", "1 found");
  press("Enter");
  expectSelected(12);
  search("bias-1");
  press("Enter");
  expectText("#inspector", "Leaf", "15.5");

  const background = () => getComputedStyle(one("main")).backgroundColor;
  const before = background();
  press("t");
  expectEqual(background() === before, false);
  press("p", "p", "p", "?");
  expectEqual(one("#help").open, true);
}

function partial() {
  expectText("#status", "1 of 6 nodes wrong; 3 more left out");
  expectEqual(all(".scope.omitted").length, 1);
  expectText(".scope.omitted", "layer 2", "all left out");

  const heights = new Map();
  one("#plot").getContext("2d").fillText = (text, _x, y) => heights.set(text, y);
  dispatchEvent(new Event("resize"));
  const above = [...heights].filter(([text]) => text.endsWith("×") && Number.parseFloat(text) > 1);
  expectEqual(above.length > 1, true);
  // A label is written 4 below its line, and the limit's name 4 above.
  for (const [, y] of above) expectEqual(y - 4 < heights.get("tolerance") + 3, true);
}

function healthy() {
  expectText("#status", "All 18 nodes right");
  expectText("#scene", "layer 0–5", "×6");
  expectEqual(all(".box").length, 1);
  click(scopeCalled("layer 0–5"));
  expectEqual(all(".scope").length, 7);
  click(scopeCalled("layer 1"));
  expectEqual(all(".node").length, 3);
  expectNoOverlap();
  click(one("[data-node='4']"));
  expectText("#inspector", "node 4", "right", "bias-1", "out-1");
  press("c");
  expectEqual(all(".node").length, 0);
  press("e", "f");
  expectEqual(all(".node").length, 18);
  press("E");
  expectEqual(all(".box").length, 1);
}

const fillOf = (box) => getComputedStyle(box.querySelector("rect")).fill;
const nodeBox = (node) => one(`[data-node='${node}']`);

function legendColour(text) {
  const entry = all("#legend li").find((item) => item.textContent === text);
  return getComputedStyle(entry.firstChild).backgroundColor;
}

/** As the accessibility guidelines define it, for two "rgb(...)". */
function contrast(...pair) {
  const linear = (x) => (x <= 0.04045 ? x / 12.92 : ((x + 0.055) / 1.055) ** 2.4);
  const luminances = pair.map((colour) => {
    const [red, green, blue] = colour.match(/\d+/g).map((byte) => linear(byte / 255));
    return 0.2126 * red + 0.7152 * green + 0.0722 * blue + 0.05;
  });
  return Math.max(...luminances) / Math.min(...luminances);
}

function expectLegibleLegend() {
  for (const swatch of all("#legend i")) {
    const text = getComputedStyle(one(".painted text.faint")).fill;
    expectEqual(contrast(getComputedStyle(swatch).backgroundColor, text) >= 4.5, true);
  }
}

function colours() {
  expectSelected(2);
  expectText("#inspector", "eps=1e-05");
  press("j");
  expectText("#inspector", "n_dims=32", "mode=neox", "freq_base=10000");
  expectEqual(all(".weight").length, 1);
  expectText("[data-node='0'] .weight", "Q4_K");
  search("mul_mat q4_k");
  press("Enter");
  expectText("#inspector dl", "weightq4_K[256 64]");
  document.activeElement.blur();

  for (const _theme of ["light", "dark"]) {
    expectText("#colourings [aria-pressed='true']", "Op");
    expectText("#legend", "product", "wrong");
    const wrong = getComputedStyle(nodeBox(2).querySelector("rect")).stroke;

    press("b");
    expectText("#colourings [aria-pressed='true']", "Device");
    expectText("[data-node='0']", "Abacus0");
    expectEqual(fillOf(nodeBox(0)), legendColour("Abacus0"));
    expectEqual(fillOf(nodeBox(3)), legendColour("CPU"));
    expectEqual(legendColour("CPU") === legendColour("Abacus0"), false);
    expectEqual(getComputedStyle(nodeBox(2).querySelector("rect")).stroke, wrong);
    expectLegibleLegend();

    const button = one("#colourings button:last-child");
    button.focus();
    click(button);
    expectEqual(document.activeElement, button);
    expectText("#legend", "s on ggml:CPU");
    const { tensors } = JSON.parse(one("#content").textContent).graphs[0];
    const slowest = [0, 2, 3].reduce((a, b) => (tensors[a].seconds > tensors[b].seconds ? a : b));
    expectEqual(fillOf(nodeBox(slowest)), legendColour("≥ 10%"));
    expectEqual(nodeBox(1).classList.contains("painted"), false);
    expectLegibleLegend();
    press("b", "t");
  }
}

function groupColours() {
  press("b");
  click(scopeCalled("layer 0–2"));
  expectEqual(fillOf(scopeCalled("▸ layer 0")), legendColour("CPU"));
  expectEqual(fillOf(scopeCalled("▸ layer 1")), legendColour("Abacus0"));
  expectEqual(scopeCalled("▸ layer 2").textContent.includes("Abacus0+CPU"), true);
  press("e", "f");
  expectEqual(all(".weight").length, 1);
  expectText("[data-node='1'] .weight", "F32");
}

function hostileNames() {
  const name = String.raw`<img src=x onerror=document.title='run'><!${"--"}"];a->b\N&amp;@CONTENT@\n\xff`;
  expectSelected(0);
  for (const place of ["#inspector h2", "#inspector .name", "#results", "#scene"]) {
    expectText(place, name);
  }
  expectText("#command", "<img src=x onerror=document.title='run'>");
  press("b");
  expectText("#legend", name);
  press("i");
  expectText("#inspector dl", name);
  expectEqual(all("img").length, 0);
  expectEqual(document.title, "run.einloom · einloom");
}

function large() {
  expectSelected(2500);
  press("e");
  expectSelected(2500);
  expectEqual(all(".node").length < 100, true);
  search("#17");
  press("Enter");
  expectSelected(17);
}

function everyNode() {
  const count = Number(one("#status").textContent.match(/(\d+) nodes/)[1]);
  for (let node = 0; node < count; node += 1) {
    press("j");
    expectSelected(node);
  }
  press("f");
  expectNoOverlap();
}

function play(scenario) {
  const problems = [];
  addEventListener("error", (event) => problems.push(event.error.stack));
  addEventListener("load", () => {
    try {
      scenario();
      expectEqual(performance.getEntriesByType("resource").length, 0);
    } catch (error) {
      problems.push(error.stack);
    }
    const output = document.body.appendChild(document.createElement("output"));
    output.textContent = problems.join("\n") || "passed";
  });
}

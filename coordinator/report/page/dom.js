// Making elements. Text only ever becomes text nodes and attributes, and never markup.

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (name === "style") Object.assign(node.style, value);
    else if (known(value)) node.setAttribute(name, value);
  }
  for (const child of children.flat(2)) if (known(child) && child !== false) node.append(child);
  return node;
}

const html = (tag, attributes = {}, ...children) =>
  fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const label = (x, y, text, anchor = "start", kind = null) =>
  svg("text", { x, y, "text-anchor": anchor, class: kind }, text);
const rule = (x1, y1, x2, y2, kind) => svg("line", { x1, y1, x2, y2, class: kind });
const box = (x, y, width, height, kind) => svg("rect", { x, y, width, height, class: kind });
const note = (...text) => html("p", { class: "note" }, text);
const swatch = (kind, text) => html("span", {}, html("i", { class: kind }), text);
const colours = (name) =>
  getComputedStyle(document.documentElement).getPropertyValue(name).trim().split(/\s+/);

const clamp = (value, low, high) => Math.max(low, Math.min(value, high));
const range = (count) => new Array(count).fill(0).map((_, index) => index);
const sum = (values) => values.reduce((total, value) => total + (value ?? 0), 0);
const largest = (values) =>
  values.reduce((most, value) => (value > most ? value : most), -Infinity);
const smallest = (values) => -largest(values.map((value) => -value));

function quantile(values, share) {
  const sorted = Float64Array.from(values.filter(known)).sort();
  return sorted.length ? sorted[Math.floor(share * (sorted.length - 1))] : NaN;
}

function groupBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key).push(item);
  }
  return groups;
}

// Buttons of which one is pressed.
function choices(names, chosen, choose) {
  const buttons = names.map((name, index) =>
    html(
      "button",
      {
        "aria-pressed": index === chosen,
        onclick() {
          buttons.forEach((button, at) => button.setAttribute("aria-pressed", at === index));
          choose(index);
        },
      },
      name,
    ),
  );
  return html("div", { class: "controls" }, buttons);
}

function menu(name, options, chosen, choose) {
  const select = html(
    "select",
    { onchange: () => choose(select.selectedIndex) },
    options.map((text) => html("option", {}, shorten(text, 70))),
  );
  select.selectedIndex = chosen;
  return html("label", {}, `${name} `, select);
}

const facts = (pairs) =>
  html(
    "dl",
    { class: "facts" },
    pairs
      .filter(([, value]) => known(value))
      .map(([name, value]) => html("div", {}, html("dt", {}, name), html("dd", {}, value))),
  );

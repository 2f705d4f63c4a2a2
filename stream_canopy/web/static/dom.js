// Building blocks of both pages. Strings only ever become text nodes, so records' text stays text.

export const byId = (id) => document.getElementById(id);

/** element("p.muted", {title: "..."}, "text", child). Children that are null or false are left out. */
export function element(name, ...children) {
  const [tag, ...classes] = name.split(".");
  const node = document.createElement(tag);
  node.classList.add(...classes);
  if (children[0]?.constructor === Object) Object.assign(node, children.shift());
  return fill(node, ...children);
}

export function fill(node, ...children) {
  node.replaceChildren(...children.flat(2).filter((child) => child || child === 0));
  return node;
}

/** Replaces the content only when `data` differs, so that polling keeps selections and scrolling. */
export function update(node, data, render) {
  const key = JSON.stringify(data);
  if (node.shown === key) return;
  const focused = node.contains(document.activeElement) && document.activeElement.value;
  node.shown = key;
  fill(node, render(data));
  if (focused) [...node.querySelectorAll("button")].find((own) => own.value === focused)?.focus();
}

export function coloured(node, colour) {
  node.style.color = colour;
  return node;
}

/** A filled line from zero, stretched over its box. */
export function sparkline(values) {
  const part = (tag, attributes) => {
    const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
    for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
    return node;
  };
  const svg = part("svg", { viewBox: "0 -4 100 108", preserveAspectRatio: "none", "aria-hidden": true });
  if (values.length < 2) return svg;
  const top = Math.max(...values) || 1;
  const line = values.map((value, at) => `${(100 * at) / (values.length - 1)},${100 - (100 * value) / top}`);
  svg.append(
    part("path", { class: "area", d: `M0,100L${line.join("L")}L100,100Z` }),
    part("path", { class: "line", d: `M${line.join("L")}` }),
  );
  return svg;
}

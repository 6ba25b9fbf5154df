// Redraws the graph to fit the window, and adds zoom and search. Names only ever become text nodes.
(() => {
  "use strict";
  const NARROWEST = 0.5;
  const byId = (id) => document.getElementById(id);
  const { settings, names, places, depth, label, colour, period, samples, old } =
    JSON.parse(byId("data").textContent);
  const { row, top, margin, character, hangs, scale, palette } = settings;
  const svg = document.documentElement;
  const drawnWidth = Number(svg.getAttribute("width"));
  const drawnHeight = Number(svg.getAttribute("height"));

  // Boxes come depth first. A box's descendants are those before its `end`.
  const count = depth.length;
  const left = new Float64Array(count);
  const parent = new Int32Array(count);
  const end = new Int32Array(count).fill(count);
  const path = [];
  const edges = [0];
  for (let box = 0; box < count; box++) {
    while (path.length > depth[box]) end[path.pop()] = box;
    parent[box] = box ? path[path.length - 1] : -1;
    path.push(box);
    left[box] = edges[depth[box] + 1] = edges[depth[box]];
    edges[depth[box]] += period[box];
  }

  let focus = 0;
  let matches = null;

  function add(to, tag, attributes, text) {
    const element = to.appendChild(document.createElementNS(svg.namespaceURI, tag));
    for (const name in attributes) element.setAttribute(name, attributes[name]);
    if (text !== undefined) element.textContent = text;
    return element;
  }

  const header = byId("header");
  const legend = byId("legend");
  const controls = add(header, "g", {});
  const details = add(header, "text", { id: "details", x: margin, y: top - 12 });
  const found = add(controls, "text", { id: "found", x: -230, y: 24, "text-anchor": "end" });
  const reset = add(controls, "text", { id: "reset", x: 0, y: top - 12, "text-anchor": "end" });
  const search = add(controls, "foreignObject", { x: -220, y: 7, width: 220, height: 24 })
    .appendChild(document.createElementNS("http://www.w3.org/1999/xhtml", "input"));
  Object.assign(search, { id: "search", placeholder: "Search (regular expression)" });

  const percent = (part, whole) => `${((100 * part) / (whole || 1)).toFixed(2)}%`;

  function amount(scaled) {
    const value = scaled * scale;
    const step = Math.max(0, settings.units.findLastIndex((_, power) => value >= 1000 ** power));
    const number = step > 0 ? (value / 1000 ** step).toFixed(2) : value.toLocaleString("en");
    return `${number} ${settings.units[step]}`;
  }

  function cost(box) {
    const parts = [percent(period[box], period[0]), amount(period[box])];
    parts.push(`${samples[box].toLocaleString("en")} ${settings.counted}${samples[box] === 1 ? "" : "s"}`);
    if (old) {
      const change = period[box] - old[box];
      const signed = `${change < 0 ? "" : "+"}${percent(change, old[box])}`;
      parts.push(old[box] ? `${signed} from ${amount(old[box])}` : "new");
    }
    return parts.join(", ");
  }

  const place = (box) => (places[label[box]] ? ` (${places[label[box]]})` : "");

  // Drops leading namespaces until the name fits, as the picture does.
  function unqualified(name, room) {
    let start = 0;
    for (let at = 0, nesting = 0; at < name.length - 2 && name.length - start > room; at++) {
      nesting += "<([{".includes(name[at]) - ">)]}".includes(name[at]);
      if (nesting === 0 && name.startsWith("::", at) && name[at + 2] !== "{") start = at + 2;
    }
    return name.slice(start);
  }

  function shortened(name, room) {
    const letters = Array.from(name);
    return letters.length <= room ? name : `${letters.slice(0, room - 1).join("")}…`;
  }

  // The boxes to draw, each with its left edge and width in pixels.
  function layOut(width) {
    const pixels = width / (period[focus] || 1);
    const placed = [];
    for (let box = parent[focus]; box >= 0; box = parent[box]) placed.push([box, margin, width]);
    for (let box = focus; box < end[focus]; ) {
      const wide = period[box] * pixels;
      if (wide >= NARROWEST) placed.push([box, margin + (left[box] - left[focus]) * pixels, wide]);
      box = wide >= NARROWEST ? box + 1 : end[box];
    }
    return placed;
  }

  function drawBox(to, [box, x, width], y) {
    const isMatch = matches && matches[label[box]];
    const state = isMatch ? "match" : matches ? "miss" : depth[box] < depth[focus] ? "caller" : "";
    const group = add(to, "g", { class: state, "data-box": box });
    add(group, "title", {}, `${names[label[box]]}${place(box)}\n${cost(box)}`);
    const fill = palette[colour[box]];
    add(group, "rect", { x, y, width: width > 3 ? width - 0.7 : width, height: row - 1, rx: 2, fill });
    const room = Math.floor((width - 6) / character);
    if (room < 3) return;
    add(group, "text", { x: x + 3, y: y + 12 }, shortened(unqualified(names[label[box]], room), room));
  }

  // Returns how far down the page the focused box is.
  function draw() {
    const width = Math.max(svg.getBoundingClientRect().width, 320);
    const placed = layOut(width - 2 * margin);
    const rows = placed.reduce((most, [box]) => Math.max(most, depth[box] + 1), 1);
    const height = Math.max(top + rows * row + margin, Math.min(drawnHeight, innerHeight));
    const y = (box) => (hangs ? top + depth[box] * row : height - margin - (depth[box] + 1) * row);
    const boxes = document.createDocumentFragment();
    for (const each of placed) drawBox(boxes, each, y(each[0]));
    byId("boxes").replaceChildren(boxes);
    svg.setAttribute("height", height);
    legend.setAttribute("transform", `translate(${width - drawnWidth})`);
    controls.setAttribute("transform", `translate(${width - margin})`);
    reset.textContent = focus ? "Reset zoom" : "";
    return y(focus);
  }

  const pinHeader = () => header.setAttribute("transform", `translate(0 ${scrollY})`);

  // Scrolls so that what the focused box calls fills the window.
  function zoom(box) {
    focus = box;
    const y = draw();
    scrollTo(0, hangs ? y - top - 4 * row : y + 5 * row + margin - innerHeight);
    pinHeader();
  }

  function find(text) {
    let test = (name) => name.includes(text);
    try {
      const pattern = new RegExp(text, text === text.toLowerCase() ? "i" : "");
      test = (name) => name.includes(text) || pattern.test(name);
    } catch {
      // Not a regular expression, so it stands for itself.
    }
    matches = text ? names.map(test) : null;
    let sum = 0;
    for (let box = 1; matches && box < count; ) {
      if (matches[label[box]]) sum += period[box];
      box = matches[label[box]] ? end[box] : box + 1;
    }
    const share = `${settings.partial ? "at least " : ""}${percent(sum, period[0])}`;
    found.textContent = matches ? `Matched: ${share}` : "";
    draw();
  }

  const boxAt = (event) => Number(event.target.closest("[data-box]").dataset.box);
  byId("boxes").addEventListener("click", (event) => zoom(boxAt(event)));
  byId("boxes").addEventListener("mouseover", (event) => {
    const box = boxAt(event);
    details.textContent = `${cost(box)}: ${shortened(names[label[box]], 100)}${place(box)}`;
  });
  reset.addEventListener("click", () => zoom(0));
  search.addEventListener("input", () => find(search.value));
  addEventListener("scroll", pinHeader);
  addEventListener("resize", draw);
  addEventListener("keydown", (event) => {
    const isFind = event.key === "f" && (event.ctrlKey || event.metaKey);
    if (isFind || (event.key === "/" && event.target !== search)) {
      event.preventDefault();
      search.select();
      search.focus({ preventScroll: true });
    } else if (event.key === "Escape" && search.value) {
      find((search.value = ""));
    } else if (event.key === "Escape") {
      zoom(0);
    }
  });

  svg.removeAttribute("viewBox");
  svg.setAttribute("width", "100%");
  zoom(0);
})();

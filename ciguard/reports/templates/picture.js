// Draws the graph, and pans and zooms it.

const LONGEST_LABEL = 32;
const READABLE_SCALE = 0.75;
// A press that moves further than this is a drag, and selects nothing.
const CLICK_SLACK = 4;
const canvas = byId("canvas");
const svg = canvas.querySelector("svg");
const picture = { layout: null, scale: 1, press: null };
const pen = document.createElement("canvas").getContext("2d");
pen.font = `600 13px ${getComputedStyle(svg).fontFamily}`;

function shape(parent, tag, attributes, text = "") {
  const element = parent.appendChild(document.createElementNS(svg.namespaceURI, tag));
  Object.entries(attributes).forEach(([key, value]) => element.setAttribute(key, value));
  element.textContent = text;
  return element;
}

function measure(node) {
  const letters = [...node.name];
  const half = LONGEST_LABEL / 2;
  if (letters.length > LONGEST_LABEL) letters.splice(half, letters.length - LONGEST_LABEL + 1, "…");
  node.label = letters.join("");
  node.labelWidth = Math.ceil(pen.measureText(node.label).width) + (node.secondMark ? 64 : 42);
}

function draw(nodes, onSelect) {
  nodes.filter((node) => !node.labelWidth).forEach(measure);
  picture.layout = layOut(nodes);
  const { width, height, edges, slots } = picture.layout;
  svg.replaceChildren();
  svg.setAttribute("viewBox", `0 0 ${width} ${height}`);
  svg.classList.toggle("dense", edges.length > 80);
  const wires = shape(svg, "g", {});
  for (const edge of edges) edge.path = shape(wires, "path", { class: "edge", d: edgePath(edge.route) });
  slots.forEach((slot, node) => {
    node.box = drawBox(node, slot);
    node.box.onclick = () => { if (!picture.press?.isDrag) onSelect(node); };
  });
  zoom(Math.max(fittingScale(), READABLE_SCALE));
}

function drawBox(node, { x, y, width }) {
  const height = BOX.height;
  const box = shape(svg, "g", { class: `node ${node.style}`, transform: `translate(${x} ${y - height / 2})` });
  box.classList.toggle("changed", node.changed);
  shape(box, "title", {}, node.row.title);
  shape(box, "rect", { class: "halo", x: -4, y: -4, width: width + 8, height: height + 8, rx: 10 });
  shape(box, "rect", { class: "body", width, height, rx: 7 });
  shape(box, "text", { class: "mark", x: 16, y: height / 2 }, node.mark);
  shape(box, "text", { class: "label", x: 30, y: height / 2 }, node.label);
  if (node.secondMark) {
    const second = shape(box, "g", { class: `second ${node.secondMark.className}` });
    shape(second, "circle", { cx: width - 16, cy: height / 2, r: 9 });
    shape(second, "text", { x: width - 16, y: height / 2 }, node.secondMark.textContent);
  }
  return box;
}

function emphasise(selected, isLit) {
  for (const node of picture.layout.slots.keys()) {
    node.box.classList.toggle("dimmed", !isLit(node));
    node.box.classList.toggle("selected", node === selected);
  }
  for (const { from, to, path } of picture.layout.edges) {
    const isNear = from === selected || to === selected;
    path.classList.toggle("near", isNear);
    path.classList.toggle("dimmed", !isLit(from) || !isLit(to));
    // The last edge is painted over those that share its lanes.
    if (isNear) path.parentNode.append(path);
  }
}

function fittingScale() {
  const { width, height } = picture.layout;
  return Math.min(canvas.clientWidth / width, canvas.clientHeight / height, 1.1);
}

function zoom(scale) {
  const frame = svg.getBoundingClientRect();
  const port = canvas.getBoundingClientRect();
  const middleX = (port.left + canvas.clientWidth / 2 - frame.left) / picture.scale;
  const middleY = (port.top + canvas.clientHeight / 2 - frame.top) / picture.scale;
  picture.scale = Math.min(Math.max(scale, fittingScale()), 2);
  svg.setAttribute("width", picture.layout.width * picture.scale);
  svg.setAttribute("height", picture.layout.height * picture.scale);
  svg.classList.toggle("far", picture.scale < 0.45);
  scrollToPoint(middleX, middleY);
}

// Brings a node into view, and as many of the others with it as fit, the nearest first.
function reveal(node, others) {
  if (picture.scale < READABLE_SCALE) zoom(READABLE_SCALE);
  const { slots } = picture.layout;
  const own = slots.get(node);
  const distance = (slot) => Math.hypot(slot.x - own.x, slot.y - own.y);
  const nearby = others.map((other) => slots.get(other)).filter(Boolean);
  let frame = null;
  for (const slot of [own, ...nearby.sort((a, b) => distance(a) - distance(b))]) {
    const left = Math.min(frame?.left ?? Infinity, slot.x - 8);
    const right = Math.max(frame?.right ?? 0, slot.x + slot.width + 8);
    const top = Math.min(frame?.top ?? Infinity, slot.y - BOX.height);
    const bottom = Math.max(frame?.bottom ?? 0, slot.y + BOX.height);
    const fits = (right - left) * picture.scale <= canvas.clientWidth
      && (bottom - top) * picture.scale <= canvas.clientHeight;
    if (fits || !frame) frame = { left, right, top, bottom };
  }
  scrollToPoint((frame.left + frame.right) / 2, (frame.top + frame.bottom) / 2);
}

function scrollToPoint(x, y) {
  canvas.scrollTo(x * picture.scale - canvas.clientWidth / 2, y * picture.scale - canvas.clientHeight / 2);
}

byId("zoom-in").onclick = () => zoom(picture.scale * 1.4);
byId("zoom-out").onclick = () => zoom(picture.scale / 1.4);
byId("fit").onclick = () => zoom(fittingScale());
canvas.onpointerdown = (event) => {
  picture.press = { x: event.clientX, y: event.clientY, left: canvas.scrollLeft, top: canvas.scrollTop };
};
canvas.onpointermove = (event) => {
  const { press } = picture;
  if (!press || event.buttons !== 1) return;
  const [across, down] = [event.clientX - press.x, event.clientY - press.y];
  if (Math.hypot(across, down) > CLICK_SLACK) press.isDrag = true;
  if (!press.isDrag) return;
  canvas.setPointerCapture(event.pointerId);
  canvas.scrollTo(press.left - across, press.top - down);
};
// The click of a drag comes before this, so that it can still be told from a plain one.
canvas.onpointerup = canvas.onpointercancel = () => {
  const { press } = picture;
  setTimeout(() => { if (picture.press === press) picture.press = null; });
};
// A plain turn of the wheel is left to the page.
canvas.onwheel = (event) => {
  if (event.ctrlKey || event.metaKey) {
    event.preventDefault();
    zoom(picture.scale * (event.deltaY < 0 ? 1.1 : 1 / 1.1));
  } else if (Math.abs(event.deltaX) > Math.abs(event.deltaY)) {
    event.preventDefault();
    canvas.scrollBy(event.deltaX, 0);
  }
};

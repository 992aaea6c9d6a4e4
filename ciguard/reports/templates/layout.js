// A layered layout, from left to right. An edge bends only in the gaps between layers, and crosses
// a layer in a lane that no box shares, so it never passes behind a box.

const BOX = { height: 30, margin: 24 };
const LAYER_GAP = { least: 44, most: 220 };
// The height that a slot keeps for itself, with the space around it.
const ROOM = { box: 42, lane: 8 };
const SWEEPS = 4;

// Takes nodes, parents first. Returns a slot (x, y, width) for each, the edges and the size.
// A slot's y is that of its middle.
function layOut(nodes) {
  const slots = new Map(nodes.map((node) => [node, newSlot(node.labelWidth, ROOM.box, 0)]));
  const edges = [];
  for (const to of nodes) {
    for (const from of to.parents) {
      if (slots.has(from)) edges.push({ from, to, start: slots.get(from), end: slots.get(to) });
    }
  }
  assignLayers(edges);
  const layers = [];
  for (const slot of [...slots.values(), ...reserveLanes(edges)]) (layers[slot.layer] ??= []).push(slot);
  untangle(layers);
  const height = placeVertically(layers);
  const width = placeHorizontally(layers);
  return { slots, edges, width, height };
}

function newSlot(width, room, layer) {
  return { width, room, layer, parents: new Set(), children: new Set() };
}

// A node lies one layer after its last parent, and a root just before its first child.
function assignLayers(edges) {
  for (const { start, end } of edges) end.layer = Math.max(end.layer, start.layer + 1);
  const latest = new Map();
  for (const { start, end } of edges) {
    if (start.layer === 0) latest.set(start, Math.min(latest.get(start) ?? Infinity, end.layer - 1));
  }
  latest.forEach((layer, root) => { root.layer = layer; });
}

// Gives each edge its route of slots, and returns the new lanes. Long edges that leave one node
// share their lanes, and so do those that enter one, which suggests no dependency that is not there.
function reserveLanes(edges) {
  const leaving = new Map();
  const entering = new Map();
  for (const { start, end } of edges) {
    if (end.layer - start.layer === 1) continue;
    if (!leaving.has(start)) leaving.set(start, { edges: 0, lanes: [] });
    if (!entering.has(end)) entering.set(end, { edges: 0, lanes: [] });
    leaving.get(start).edges += 1;
    entering.get(end).edges += 1;
  }
  const lanes = [];
  for (const edge of edges) {
    const { start, end } = edge;
    edge.route = [start];
    for (let layer = start.layer + 1; layer < end.layer; layer += 1) {
      const [out, into] = [leaving.get(start), entering.get(end)];
      const bundle = out.edges >= into.edges ? out : into;
      if (!bundle.lanes[layer]) {
        bundle.lanes[layer] = newSlot(0, ROOM.lane, layer);
        lanes.push(bundle.lanes[layer]);
      }
      edge.route.push(bundle.lanes[layer]);
    }
    edge.route.push(end);
    for (let step = 1; step < edge.route.length; step += 1) {
      edge.route[step].parents.add(edge.route[step - 1]);
      edge.route[step - 1].children.add(edge.route[step]);
    }
  }
  return lanes;
}

// Visits the layers back and forth, each with the side on which its neighbours were just visited.
function sweep(layers, visit) {
  const backwards = [...layers].reverse();
  for (const layer of layers) visit(layer, "parents");
  for (let round = 0; round < SWEEPS; round += 1) {
    for (const layer of backwards) visit(layer, "children");
    for (const layer of layers) visit(layer, "parents");
  }
}

function meanY(slot, side) {
  let sum = 0;
  for (const neighbour of slot[side]) sum += neighbour.y;
  return slot[side].size ? sum / slot[side].size : slot.y;
}

// Sorting each layer by where its neighbours lie removes most crossings.
function untangle(layers) {
  const spread = (layer) => layer.forEach((slot, row) => { slot.y = (row + 0.5) / layer.length; });
  layers.forEach(spread);
  sweep(layers, (layer, side) => {
    for (const slot of layer) slot.y = meanY(slot, side);
    spread(layer.sort((a, b) => a.y - b.y));
  });
}

// Moves each slot level with its neighbours, as far as there is room. Returns the height.
function placeVertically(layers) {
  sweep(layers, (layer, side) => settle(layer, (slot) => meanY(slot, side)));
  const slots = layers.flat();
  const top = slots.reduce((least, slot) => Math.min(least, slot.y), Infinity);
  const bottom = slots.reduce((most, slot) => Math.max(most, slot.y), -Infinity);
  const margin = BOX.margin + BOX.height / 2;
  for (const slot of slots) slot.y = Math.round(slot.y - top + margin);
  return Math.round(bottom - top + 2 * margin);
}

// Puts the slots as near to their wishes as their order allows: those that would overlap join in a
// block, which lies at the mean of their wishes. A lane counts for more, to keep long edges straight.
function settle(layer, wish) {
  const blocks = [];
  let filled = 0;
  for (const slot of layer) {
    slot.offset = filled + slot.room / 2;
    filled += slot.room;
    const block = { size: 1, weight: slot.width ? 1 : 4, shift: wish(slot) - slot.offset };
    while (blocks.length && blocks.at(-1).shift > block.shift) {
      const above = blocks.pop();
      const weight = above.weight + block.weight;
      block.shift = (above.shift * above.weight + block.shift * block.weight) / weight;
      block.weight = weight;
      block.size += above.size;
    }
    blocks.push(block);
  }
  let row = 0;
  for (const { size, shift } of blocks) {
    for (const slot of layer.slice(row, row + size)) slot.y = slot.offset + shift;
    row += size;
  }
}

// A gap is wider where its edges climb far, so that they can be told apart. Returns the width.
function placeHorizontally(layers) {
  let x = BOX.margin;
  let right = x;
  for (const layer of layers) {
    const width = layer.reduce((most, slot) => Math.max(most, slot.width), 0);
    let climb = 0;
    for (const slot of layer) {
      Object.assign(slot, { x, width });
      for (const child of slot.children) climb = Math.max(climb, Math.abs(child.y - slot.y));
    }
    right = x + width;
    x = right + Math.round(Math.min(Math.max(climb / 4, LAYER_GAP.least), LAYER_GAP.most));
  }
  return right + BOX.margin;
}

function edgePath(route) {
  let path = `M${route[0].x + route[0].width} ${route[0].y}`;
  for (let step = 1; step < route.length; step += 1) {
    const [from, to] = [route[step - 1], route[step]];
    if (from.y === to.y) continue;
    const left = from.x + from.width;
    const middle = (left + to.x) / 2;
    path += `H${left}C${middle} ${from.y} ${middle} ${to.y} ${to.x} ${to.y}`;
  }
  return `${path}H${route.at(-1).x}`;
}

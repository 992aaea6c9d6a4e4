// Keeps the list, the graph, the details and the controls in step with one `view`.

// On a phone the list does not scroll by itself, so it starts with only so many rows.
const FIRST_ROWS = 5;
const explorer = byId("explorer");
const filters = [...document.querySelectorAll(".filter")];
const listed = [...byId("list").children].map(readNode);
// Parents come first here.
const nodes = [...listed].sort((a, b) => a.index - b.index);
for (const node of nodes) {
  node.parents = JSON.parse(node.row.dataset.parents).map((index) => nodes[index]);
  node.parents.forEach((parent) => parent.children.push(node));
}
// The history keeps the view, so that Back returns to it. An older file's view may not fit.
const view = { selected: listed[0].index, scope: byId("scope").value, words: "", state: null, isExpanded: false };
if (history.state?.page === explorer.dataset.page) Object.assign(view, history.state.view);
const shown = { drawing: null, node: null };

// The list is the page's only data, so users' text is never parsed a second time.
function readNode(row) {
  const [mark, secondMark] = row.querySelectorAll("i");
  const name = row.querySelector("span").textContent;
  return {
    row,
    name,
    secondMark,
    mark: mark.textContent,
    index: Number(row.dataset.index),
    states: row.dataset.states.split(","),
    style: row.className,
    changed: row.dataset.changed === "1",
    inFocus: row.dataset.focus === "1",
    text: searchable(`${name}\n${row.dataset.path}`),
    children: [],
  };
}

function searchable(text) {
  return text.trim().toLowerCase().replaceAll("\\", "/");
}

function lineage(node) {
  const reach = (side) => {
    const found = new Set([node]);
    for (const member of found) member[side].forEach((next) => found.add(next));
    return found;
  };
  return new Set([...reach("parents"), ...reach("children")]);
}

function matching({ words, state }) {
  // A finding's location can be pasted as it is, with its line.
  const wanted = searchable(words).replace(/:\d+$/, "");
  return listed.filter((node) => node.text.includes(wanted) && (!state || node.states.includes(state)));
}

// Starts a new entry in the history, so that Back undoes the next update.
function leaveView() {
  history.pushState(null, "");
  noteFocus();
}

function update(changes) {
  Object.assign(view, changes);
  const selected = nodes[view.selected];
  const matches = new Set(matching(view));
  if (view.scope === "focus" && !selected.inFocus) view.scope = "lineage";
  showControls();
  showList(selected, matches);
  showDetails(selected);
  showGraph(selected, matches);
  showExpanded(view);
  history.replaceState({ ...history.state, page: explorer.dataset.page, view }, "");
}

function showControls() {
  if (byId("search").value !== view.words) byId("search").value = view.words;
  byId("scope").value = view.scope;
  for (const filter of filters) filter.setAttribute("aria-pressed", filter.dataset.state === view.state);
}

function showList(selected, matches) {
  const [first] = matches;
  const tabStop = matches.has(selected) ? selected : first;
  let position = 0;
  for (const node of listed) {
    node.row.hidden = !matches.has(node);
    if (matches.has(node)) position += 1;
    node.row.classList.toggle("later", position > FIRST_ROWS && node !== selected);
    node.row.tabIndex = node === tabStop ? 0 : -1;
    node.row.setAttribute("aria-selected", node === selected);
  }
  byId("no-match").hidden = matches.size > 0;
  byId("more-rows").hidden = matches.size <= FIRST_ROWS;
  const list = byId("list");
  const offset = selected.row.getBoundingClientRect().top - list.getBoundingClientRect().top;
  if (!selected.row.hidden && (offset < 0 || offset > list.clientHeight - selected.row.offsetHeight)) {
    list.scrollTop += offset - list.clientHeight / 2;
  }
}

function showDetails(node) {
  if (shown.node === node) return;
  shown.node = node;
  const details = byId("details");
  details.replaceChildren(byId(`node-${node.index}`).content.cloneNode(true));
  listNeighbours("Reads from", node.parents);
  listNeighbours("Read by", node.children);
  details.scrollTop = 0;
}

function listNeighbours(title, neighbours) {
  if (!neighbours.length) return;
  const make = (tag, properties) => Object.assign(document.createElement(tag), properties);
  const section = byId("details").appendChild(make("section"));
  section.append(make("h3", { textContent: title }));
  for (const { name, mark, style, index } of neighbours) {
    const link = make("button", { className: `badge ${style}`, textContent: `${mark} ${name}` });
    section.appendChild(link).dataset.node = index;
  }
}

function showGraph(selected, matches) {
  const related = lineage(selected);
  const drawing = view.scope === "lineage" ? selected : view.scope;
  if (shown.drawing !== drawing) {
    shown.drawing = drawing;
    const isDrawn = { all: () => true, focus: (node) => node.inFocus, lineage: (node) => related.has(node) };
    draw(nodes.filter(isDrawn[view.scope]), selectInGraph);
    revealSelected();
  }
  const showsLineage = view.scope === "lineage" || (view.words && matches.size);
  emphasise(selected, (node) => matches.has(node) || node === selected || (showsLineage && related.has(node)));
}

function revealSelected() {
  const selected = nodes[view.selected];
  const matches = view.words || view.state ? matching(view) : [];
  reveal(selected, matches.length > 1 ? matches : [...selected.parents, ...selected.children]);
}

function isNarrow() {
  return getComputedStyle(explorer).display === "block";
}

// On a narrow screen the details lie below the graph, and may be out of sight.
function bringDetailsIntoView() {
  if (isNarrow()) {
    update({ isExpanded: false });
    byId("details").scrollIntoView({ block: "start" });
  } else {
    explorer.scrollIntoView({ block: "nearest" });
  }
  byId("details").focus({ preventScroll: true });
}

function select(node) {
  update({ selected: node.index });
  revealSelected();
}

function selectInGraph(node) {
  leaveView();
  update({ selected: node.index });
  bringDetailsIntoView();
}

// A search and a filter each look among all nodes, so one replaces the other.
function narrow(changes) {
  const matches = matching(changes);
  const exact = matches.find((node) => searchable(node.name) === searchable(changes.words));
  const isCleared = !changes.words.trim() && !changes.state;
  if (matches.length && !isCleared) changes.selected = (exact ?? matches[0]).index;
  if (changes.state && (view.scope === "lineage" || matches.some((node) => !node.inFocus))) changes.scope = "all";
  update(changes);
  revealSelected();
}

function showExpanded({ isExpanded }) {
  if (explorer.classList.contains("expanded") === isExpanded) return;
  explorer.classList.toggle("expanded", isExpanded);
  // The Tab key must not wander into what the explorer covers.
  for (const part of document.querySelectorAll("header, main > :not(#explorer)")) part.inert = isExpanded;
  byId("expand").textContent = isExpanded ? "Close" : "Expand";
  // The page was shorter without the explorer, and has lost its place.
  if (!isExpanded) byId("picture").scrollIntoView({ block: "nearest" });
  zoom(Math.max(fittingScale(), READABLE_SCALE));
  revealSelected();
}

for (const filter of filters) {
  const { state } = filter.dataset;
  filter.onclick = () => {
    leaveView();
    narrow({ words: "", state: view.state === state ? null : state });
  };
}
byId("search").oninput = (event) => {
  if (!view.words) leaveView();
  narrow({ words: event.target.value, state: null });
};
byId("search").onkeydown = (event) => {
  if (event.key === "Enter" && matching(view).length) bringDetailsIntoView();
};
byId("scope").onchange = (event) => {
  const scope = event.target.value;
  const isOutside = scope === "focus" && !nodes[view.selected].inFocus;
  leaveView();
  update({ scope, selected: isOutside ? listed.find((node) => node.inFocus).index : view.selected });
};
byId("list").onkeydown = (event) => {
  const matches = matching(view);
  const at = matches.findIndex((node) => node.row === event.target);
  const to = { ArrowDown: at + 1, ArrowUp: at - 1, Home: 0, End: matches.length - 1 }[event.key];
  if (to === undefined) return;
  event.preventDefault();
  if (!matches[to]) return;
  select(matches[to]);
  matches[to].row.focus();
};
byId("more-rows").onclick = (event) => {
  const isWhole = byId("list").classList.toggle("whole");
  event.target.textContent = isWhole ? "Show fewer" : "Show all";
};
byId("expand").onclick = () => {
  leaveView();
  update({ isExpanded: !view.isExpanded });
};
document.onkeydown = (event) => { if (event.key === "Escape" && view.isExpanded) byId("expand").click(); };
onClick("[data-node], [data-index]", (link, event) => {
  const node = nodes[link.dataset.node ?? link.dataset.index];
  // After a mouse's click on a row that has its details beside it, the arrow keys stay in the list.
  const staysInList = link.dataset.index && event.detail && !isNarrow();
  if (!staysInList || node.index !== view.selected) leaveView();
  select(node);
  if (!staysInList) bringDetailsIntoView();
});
// A link within the page makes an entry that has no view yet.
onpopstate = ({ state }) => {
  update(state?.page === explorer.dataset.page ? state.view : {});
  revealSelected();
  restoreFocus();
};

update({});

"use strict";

// What every page does, with or without a graph: copying, unfolding, jumping and coming back.

const byId = (id) => document.getElementById(id);

function onClick(selector, act) {
  document.addEventListener("click", (event) => {
    const target = event.target.closest(selector);
    if (target) act(target, event);
  });
}

// A page that is served without TLS has no `navigator.clipboard`.
onClick(".copy", (button) => {
  getSelection().selectAllChildren(button.previousElementSibling);
  button.textContent = document.execCommand("copy") ? "Copied" : "Selected";
  button.onblur = () => { button.textContent = "Copy"; };
});

onClick(".unfold", (button) => {
  const tail = button.nextElementSibling;
  tail.hidden = false;
  tail.focus({ preventScroll: true });
  button.remove();
});

// The browser itself moves the focus to a link's target, provided that it is not folded away.
onClick("a[href^='#']", (link) => {
  byId(link.hash.slice(1)).closest("details")?.setAttribute("open", "");
});

// Back and Forward restore the scroll position, but would leave the focus out of sight.
const focusByEntry = new Map();

function noteFocus() {
  if (!history.state?.entry) history.replaceState({ ...history.state, entry: Math.random() }, "");
  focusByEntry.set(history.state.entry, document.activeElement);
}

// Only a node's details are ever replaced, so they stand in for an element that is gone.
function restoreFocus() {
  const element = focusByEntry.get(history.state?.entry);
  if (element) (element.isConnected ? element : byId("details")).focus({ preventScroll: true });
}

document.addEventListener("focusin", noteFocus);
onpopstate = restoreFocus;

// Makes elements. A string among the children becomes a text node, so nothing is ever parsed as markup.

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else element.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity)) if (child) element.append(child);
  return element;
}

function html(tag, attributes = {}, ...children) {
  return filled(document.createElement(tag), attributes, children);
}

function svg(tag, attributes = {}, ...children) {
  return filled(document.createElementNS(byId("graph").namespaceURI, tag), attributes, children);
}

function byId(id) {
  return document.getElementById(id);
}

function show(element, ...children) {
  element.replaceChildren();
  return filled(element, {}, children);
}

function remark(text) {
  return html("p", { class: "remark" }, text);
}

// Handles the keys that `actions` names, and leaves the browser its shortcuts.
function onKeys(element, actions) {
  element.addEventListener("keydown", (event) => {
    if (!Object.hasOwn(actions, event.key) || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    actions[event.key](event);
  });
}

// Builds elements. A string is always a text node, so nothing from a model or a server can become markup.

export const byId = (id) => document.getElementById(id);

/** Builds an element. An `onclick` or the like is a listener. What is false or null is left out. */
export function element(tag, attributes = {}, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name.slice(2), value);
    else if (value !== false && value != null) node.setAttribute(name, value);
  }
  node.append(...children.filter(Boolean));
  return node;
}

export const code = (text) => element("code", {}, text);

/** Builds a button that looks like a link. */
export const link = (content, onclick) => element("button", { type: "button", class: "link", onclick }, content);

/** Says something to a screen reader. A new node is read out even if the words are the same as before. */
export function announce(text) {
  byId("announcer").replaceChildren(element("span", {}, text));
}

export function debounced(action, milliseconds) {
  let timer;
  return () => {
    clearTimeout(timer);
    timer = setTimeout(action, milliseconds);
  };
}

/** Makes Enter submit the field's form, unless it adds a line with Shift or ends a composition. */
export function submitOnEnter(event) {
  // Safari ends a composition before its key goes down, and leaves only this code to tell by.
  const composing = event.isComposing || event.keyCode === 229;
  if (event.key !== "Enter" || event.shiftKey || composing) return;
  event.preventDefault();
  event.target.form.requestSubmit();
}

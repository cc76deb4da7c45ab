// Buttons that copy text, on plain HTTP too, where there is no `navigator.clipboard`.

import { announce, byId, element } from "./dom.js";

const SHOWN_MILLISECONDS = 1500;

export function copyButton(label, makeText) {
  const button = element("button", { type: "button", class: "quiet", "aria-label": label }, label);
  button.addEventListener("click", async () => {
    const text = makeText();
    if (!(await copy(text))) return showForCopying(text);
    announce("Copied.");
    button.style.minWidth = `${button.offsetWidth}px`;
    button.textContent = "Copied";
    setTimeout(() => (button.textContent = label), SHOWN_MILLISECONDS);
  });
  return button;
}

async function copy(text) {
  try {
    await navigator.clipboard.writeText(text);
    return true;
  } catch {
    return copyByCommand(text);
  }
}

function copyByCommand(text) {
  const focused = document.activeElement;
  const area = element("textarea", { class: "unseen", readonly: "" }, text);
  document.body.append(area);
  area.select();
  const copied = document.execCommand("copy");
  area.remove();
  focused.focus();
  return copied;
}

function showForCopying(text) {
  byId("by-hand-text").value = text;
  byId("by-hand").showModal();
  byId("by-hand-text").select();
}

// Keeps the user's own texts that an example has replaced, for each mode and across reloads, until they are discarded.

import { announce, byId, element, link } from "./dom.js";
import { EXAMPLES } from "./examples.js";
import { lasting } from "./storage.js";

const PREVIEW_CHARACTERS = 600;

const isOwn = (text) => text.trim() && !EXAMPLES.some((example) => example.text === text);

export class Shelf {
  #editor;
  #name;

  constructor(editor) {
    this.#editor = editor;
  }

  open(mode) {
    this.#name = `shelf:${mode}`;
    this.#draw();
  }

  /** Puts a text in the editor, and what it replaces on the shelf. */
  replace(text) {
    const old = this.#editor.text;
    const kept = new Set(isOwn(old) ? [old, ...this.#texts] : this.#texts);
    kept.delete(text);
    this.#store([...kept]);
    this.#editor.replace(text);
    if (isOwn(old) && old !== text) announce("Your own text is kept under the editor.");
  }

  /** Reads the shelf afresh each time, as another tab may have added to it. */
  get #texts() {
    const saved = lasting.getJson(this.#name);
    return Array.isArray(saved) ? saved.filter((text) => typeof text === "string") : [];
  }

  #store(texts) {
    lasting.setJson(this.#name, texts);
    this.#draw();
  }

  #draw() {
    const rows = this.#texts.map((text) => {
      const discard = () => {
        this.#store(this.#texts.filter((each) => each !== text));
        this.#editor.goTo(0);
      };
      const start = text.slice(0, PREVIEW_CHARACTERS);
      const bringBack = link("Bring back", () => this.replace(text));
      return element("li", {}, element("code", { title: start }, start), bringBack, link("Discard", discard));
    });
    byId("shelf").hidden = !rows.length;
    byId("shelf").querySelector("ul").replaceChildren(...rows);
  }
}

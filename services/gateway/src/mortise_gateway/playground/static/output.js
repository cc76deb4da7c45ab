// Text from the model, with what the grammar forced set apart from what the model chose.

import { element } from "./dom.js";
import { readJson, TextError } from "./json-reader.js";

const TITLES = {
  forced: "Forced by the grammar",
  chosen: "Chosen by the model",
  overruled: "The model wanted another value",
};

export class Output {
  text = "";
  #layout;
  #run = null;

  /** `code` is for constrained text, and `json` has it laid out in lines too. */
  constructor({ code, json }) {
    this.node = element("div", code ? { class: "output code" } : { class: "output", dir: "auto" });
    this.#layout = json ? new JsonLayout() : null;
  }

  /** Adds text. `forced` has spans in code points, and without it the text gets no mark of either kind. */
  append(text, forced) {
    this.text += text;
    let next = 0;
    [...text].forEach((character, index) => {
      if (forced?.[next]?.[1] === index) next++;
      const kind = forced && (forced[next]?.[0] <= index ? "forced" : "chosen");
      const depth = this.#layout?.breakBefore(character) ?? null;
      if (depth !== null) this.#addBreak(depth);
      // A mark on the space that ends a line would be a stray blot.
      this.#runOf((!this.#layout?.atLineEnd && kind) || "plain").appendData(character);
    });
  }

  /** Marks the value at a JSON Pointer as overruled, if the text has it. In other text, the pointer is empty. */
  mark(pointer) {
    const [start, end] = this.#spanOf(pointer);
    if (!(start < end)) return;
    const range = new Range();
    const texts = document.createTreeWalker(this.node, NodeFilter.SHOW_TEXT);
    for (let at = 0, text; (text = texts.nextNode()); at += text.length) {
      if (at <= start && start < at + text.length) range.setStart(text, start - at);
      if (at < end && end <= at + text.length) range.setEnd(text, end - at);
    }
    const mark = element("mark", { class: "overruled", title: TITLES.overruled }, range.extractContents());
    for (const run of mark.querySelectorAll("[title]")) run.removeAttribute("title");
    range.insertNode(mark);
  }

  #spanOf(pointer) {
    if (!pointer) return [0, this.text.length];
    try {
      const { places, ends } = readJson(this.text);
      return [places.get(pointer), ends.get(pointer)];
    } catch (error) {
      if (error instanceof TextError) return []; // it was cut
      throw error;
    }
  }

  #addBreak(depth) {
    const mark = element("span", { class: "break" });
    mark.style.setProperty("--depth", depth);
    this.node.append(mark);
    this.#run = null;
  }

  #runOf(kind) {
    if (this.#run?.kind !== kind) {
      this.#run = { kind, text: new Text() };
      this.node.append(element("span", { class: kind, title: TITLES[kind] }, this.#run.text));
    }
    return this.#run.text;
  }
}

/** Finds where JSON that arrives on one line would have its line breaks. */
class JsonLayout {
  #depth = 0;
  #last = "";
  #inString = false;
  #escaped = false;
  #hasOwnLines = false;

  /** After a comma, and before the break that the next value brings. */
  atLineEnd = false;

  /** Returns the depth of the line that this character begins, or null. */
  breakBefore(character) {
    if (this.#inString) {
      this.#inString = this.#escaped || character !== '"';
      this.#escaped = !this.#escaped && character === "\\";
      return null;
    }
    this.#hasOwnLines ||= character === "\n";
    this.atLineEnd = !this.#hasOwnLines && character === " " && this.#last === ",";
    if (this.#hasOwnLines || !character.trim()) return null;

    const [opened, closes] = [/[{[]/.test(this.#last), /[}\]]/.test(character)];
    if (opened) this.#depth++;
    if (closes) this.#depth--;
    const breaks = closes ? !opened : opened || this.#last === ",";
    this.#inString = character === '"';
    this.#last = character;
    return breaks ? this.#depth : null;
  }
}

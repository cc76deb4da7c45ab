// The compiler's verdict on the constraint in the editor. Only the answer to the latest question is ever shown.

import { ApiError } from "./api.js";
import { byId, element } from "./dom.js";
import { placeOf, TextError } from "./json-reader.js";

const TYPING_MILLISECONDS = 350;
const ALL_MASKED = "The mask holds all of it: the model can write nothing else.";
const SOME_CHECKED =
  "The mask holds all but these rules. The validator checks them, and has a bad value written again.";
const UPSTREAM = {
  upstream: "The upstream enforces it, and the validator checks each reply.",
  validated: "This upstream cannot enforce it. The validator checks each reply, and asks again for a bad one.",
};

export class Verdict {
  #api;
  #editor;
  #box = byId("verdict");
  #asking = new AbortController();
  #timer;

  constructor(api, editor) {
    this.#api = api;
    this.#editor = editor;
  }

  /** `read` gives the constraint, or throws a TextError. While the user types, the old verdict stays, faded. */
  check(read, model, { typing = false, wake = false } = {}) {
    clearTimeout(this.#timer);
    this.#asking.abort();
    const { signal } = (this.#asking = new AbortController());
    this.#editor.markFault(false);
    if (!typing) this.#show(null, "Checking…");
    this.#box.setAttribute("aria-busy", true);
    const ask = () => this.#ask(read, model, wake, signal);
    if (typing) this.#timer = setTimeout(ask, TYPING_MILLISECONDS);
    else ask();
  }

  async #ask(read, model, wake, signal) {
    let constraint;
    try {
      constraint = read();
      if (!Object.keys(constraint.fields).length) return this.#show(null);
      if (!model) return this.#show(null, "Not checked", element("p", {}, "The compiler needs a model."));
      // A preflight would start a model that has been scaled to zero, and looking at a page should not.
      if (!model.ready && !wake) {
        const start = link("Start it and check.", () => this.check(read, model, { wake: true }));
        return this.#show(null, "Not checked", element("p", {}, "This model is not running. ", start));
      }
      const verdict = await this.#api.json("grammars", { model: model.id, ...constraint.fields }, signal);
      if (!signal.aborted) this.#showAccepted(verdict, constraint);
    } catch (error) {
      if (signal.aborted) return;
      if (error instanceof TextError) return this.#showRefused("Cannot be read", error.message, error.offset);
      if (!(error instanceof ApiError)) throw error;
      if (error.status === 400) return this.#showRefusal(error, constraint);
      const again = link("Check again.", () => this.check(read, model, { wake }));
      this.#show(null, "Not checked", element("p", {}, `${error.message} `, again));
    }
  }

  #showAccepted({ tier, checked }, constraint) {
    if (tier in UPSTREAM) return this.#show("good", "Accepted", element("p", {}, UPSTREAM[tier]));
    const items = checked.map(({ keyword, path, tool }) => {
      const rule = keyword === "uniqueKeys" ? "No repeated key" : element("code", {}, keyword);
      const offset = nearest(constraint, tool ? parametersOf(tool, constraint) : "", path, keyword);
      const place = element("code", {}, path);
      const jump = offset === undefined ? place : link(place, () => this.#editor.goTo(offset));
      return element("li", {}, rule, " at ", jump, tool && ` in ${tool}`);
    });
    const title = tier === "fsm" ? "Compiles to an FSM index" : "Compiles to a grammar";
    this.#show("good", title, element("p", {}, items.length ? SOME_CHECKED : ALL_MASKED), element("ul", {}, ...items));
  }

  /** A message reads `field: #/path: cause`. Only in a list of tools does the user see the field. */
  #showRefusal({ message, param }, constraint) {
    const inTools = param?.startsWith("tools");
    const cause = !inTools && message.startsWith(`${param}: `) ? message.slice(param.length + 2) : message;
    const base = inTools ? param.slice("tools".length).replaceAll("]", "").replace(/[[.]/g, "/") : "";
    const path = cause.match(/(?:^|: )(#.*?): /)?.[1];
    const offset = constraint.places
      ? path || base
        ? nearest(constraint, base, path)
        : undefined
      : this.#lineIn(cause);
    this.#showRefused("Does not compile", cause, offset);
  }

  /** The start of the line that a message about a grammar names. */
  #lineIn(message) {
    const lines = this.#editor.text.split("\n");
    const number = Number(message.match(/\bline (\d+)/)?.[1]);
    if (!(number >= 1 && number <= lines.length)) return undefined;
    return lines.slice(0, number - 1).reduce((offset, line) => offset + line.length + 1, 0);
  }

  #showRefused(title, message, offset) {
    this.#editor.markFault(true, offset);
    const jump =
      offset !== undefined && link(`Go to ${placeOf(this.#editor.text, offset)}`, () => this.#editor.goTo(offset));
    this.#show("bad", title, element("p", {}, message), jump);
  }

  #show(tone, title, ...details) {
    if (this.#box.contains(document.activeElement)) this.#box.focus();
    this.#box.dataset.tone = tone ?? "";
    this.#box.replaceChildren(...[title && element("strong", {}, title), ...details].filter(Boolean));
    this.#box.setAttribute("aria-busy", false);
  }
}

const link = (content, onclick) => element("button", { type: "button", class: "link", onclick }, content);

/** The offset of the value at a path, or of the nearest one around it. */
function nearest({ places }, base, path = "#", keyword = "") {
  if (!places) return undefined;
  let pointer = `${base}${path.slice(1)}/${keyword}`;
  while (!places.has(pointer)) pointer = pointer.slice(0, Math.max(pointer.lastIndexOf("/"), 0));
  return places.get(pointer);
}

function parametersOf(name, { fields }) {
  const index = fields.tools.findIndex((tool) => (tool.get("function") ?? tool).get("name") === name);
  return `/${index}${fields.tools[index]?.has("function") ? "/function" : ""}/parameters`;
}

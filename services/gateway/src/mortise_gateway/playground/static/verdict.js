// The compiler's verdict on the constraint in the editor. Only the answer to the latest question is ever shown.

import { ApiError, SILENT } from "./api.js";
import { byId, code, element, link } from "./dom.js";
import { placeOf, TextError } from "./json-reader.js";

const TYPING_MILLISECONDS = 350;
const ALL_MASKED = "The mask holds all of it: the model can write nothing else.";
const SOME_CHECKED =
  "The mask holds all but these rules. The validator checks them, and has a bad value written again.";
const CALL_MASKED = "The mask holds all of a call.";
const REST_MASKED = "The mask holds the rest.";
const CALL_OPTIONAL = "A call is optional, so the model may write free text instead.";
const IDLE = "It has no keyword that constrains the reply, so any JSON fits. ";
const DOUBTED = "This may not do what you meant:";
const REPAIRED = "The server changed this before it compiled it:";
// Keys that are meant to be no keywords.
const EXTENSION = /^(?:x-|_|@)/;
const COMPILED = { fsm: "Compiles to an FSM index", cfg: "Compiles to a grammar" };
const UPSTREAM = {
  upstream: "The upstream enforces it, and the validator checks each reply.",
  validated: "This upstream cannot enforce it. The validator checks each reply, and asks again for a bad one.",
};

export class Verdict {
  #api;
  #connection;
  #editor;
  #infer;
  #box = byId("verdict");
  #asking = new AbortController();
  #timer;

  /** `infer` offers to make a schema from a text. */
  constructor(api, connection, editor, infer) {
    this.#api = api;
    this.#connection = connection;
    this.#editor = editor;
    this.#infer = infer;
  }

  /** `read` gives the constraint, or throws a TextError. While the user types, the old verdict stays, faded. */
  check(read, { typing = false, wake = false } = {}) {
    clearTimeout(this.#timer);
    this.#asking.abort();
    const { signal } = (this.#asking = new AbortController());
    this.#editor.markFault(false);
    if (!typing) this.#show(null, "Checking…");
    this.#box.setAttribute("aria-busy", true);
    const ask = () => this.#ask(read, wake, signal);
    if (typing) this.#timer = setTimeout(ask, TYPING_MILLISECONDS);
    else ask();
  }

  async #ask(read, wake, signal) {
    const { model, isSilent } = this.#connection;
    let constraint;
    try {
      constraint = read();
      if (!Object.keys(constraint.fields).length) return this.#show(null);
      if (isSilent) return this.#show(null, "Not checked", paragraph(SILENT));
      if (!model) return this.#show(null, "Not checked", paragraph("The compiler needs a model."));
      // A preflight would start a model that has been scaled to zero, and looking at a page should not.
      if (!model.ready && !wake) {
        const start = link("Start it and check.", () => this.check(read, { wake: true }));
        return this.#show(null, "Not checked", paragraph("This model is not running. ", start));
      }
      const body = { model: model.id, ...constraint.fields, mortise: constraint.options };
      const verdict = await this.#api.json("grammars", body, signal);
      if (!signal.aborted) this.#showAccepted(verdict, constraint);
    } catch (error) {
      if (signal.aborted) return;
      if (error instanceof TextError) return this.#showRefused("Cannot be read", error.message, error.offset);
      if (!(error instanceof ApiError)) throw error;
      if (error.status === 400) return this.#showRefusal(error, constraint);
      const again = link("Check again.", () => this.check(read, { wake }));
      this.#show(null, "Not checked", paragraph(`${error.message} `, again));
    }
  }

  #showAccepted({ tier, checked, repairs, warnings, ignored }, constraint) {
    const doubts = warnings.filter(({ kind, keyword }) => kind !== "unknown" || !EXTENSION.test(keyword));
    const unwrapped = constraint.base && paragraph("The schema is taken from ", code(`#${constraint.base}`), ".");
    const remarks = (heading, all) =>
      all.length ? [paragraph(heading), list(all.map((remark) => this.#remark(remark, constraint)))] : [];
    if (constraint.idle) {
      const infer = link("If it is an example, make a schema from it.", () => this.#infer(this.#editor.text));
      const keys = doubts.filter(({ kind }) => kind === "unknown");
      return this.#show("warn", "Constrains nothing", unwrapped, paragraph(IDLE, infer), ...remarks(DOUBTED, keys));
    }
    const doubted = doubts.length > 0 || ignored.length > 0;
    const optional = constraint.fields.tool_choice === "auto";
    const rules = tier in UPSTREAM ? [] : checked.map((rule) => this.#checkedRule(rule, constraint));
    let masked = optional ? CALL_MASKED : ALL_MASKED;
    if (doubted) masked = REST_MASKED;
    const title = COMPILED[tier] ?? "Accepted";
    this.#show(
      doubted ? "warn" : "good",
      doubted ? `${title}, with warnings` : title,
      unwrapped,
      ...remarks(DOUBTED, doubts),
      ...remarks(REPAIRED, repairs),
      optional && paragraph(CALL_OPTIONAL),
      paragraph(UPSTREAM[tier] ?? (rules.length ? SOME_CHECKED : masked)),
      list(rules),
    );
  }

  /** Shows a remark. One without a keyword is about a whole tool. */
  #remark(remark, constraint) {
    const place = remark.keyword ? ["At ", ...this.#place(remark, constraint), ": "] : [];
    return element("li", {}, ...place, remark.message);
  }

  #checkedRule(rule, constraint) {
    const name = rule.keyword === "uniqueKeys" ? "No repeated key" : code(rule.keyword);
    return element("li", {}, name, " at ", ...this.#place(rule, constraint));
  }

  /** Shows a path in a schema as a link to its place in the editor. */
  #place({ path, keyword, tool }, constraint) {
    const offset = nearest(constraint, tool ? parametersOf(tool, constraint) : (constraint.base ?? ""), path, keyword);
    const jump = offset === undefined ? code(path) : link(code(path), () => this.#editor.goTo(offset));
    return [jump, tool && ` in ${tool}`];
  }

  /** Shows a refusal, which reads `field: #/path: cause`. The field is shown only for a list of tools. */
  #showRefusal({ message, param }, constraint) {
    const inTools = param?.startsWith("tools");
    const cause = !inTools && message.startsWith(`${param}: `) ? message.slice(param.length + 2) : message;
    const base = inTools
      ? param.slice("tools".length).replaceAll("]", "").replace(/[[.]/g, "/")
      : (constraint.base ?? "");
    const path = cause.match(/(?:^|: )(#.*?): /)?.[1];
    let offset;
    if (!constraint.places) offset = this.#lineIn(cause);
    else if (path || base) offset = nearest(constraint, base, path);
    this.#showRefused("Does not compile", cause, offset);
  }

  /** Returns the start of the line that a message about a grammar names. */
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
    this.#show("bad", title, paragraph(message), jump);
  }

  #show(tone, title, ...details) {
    if (this.#box.contains(document.activeElement)) this.#box.focus();
    this.#box.dataset.tone = tone ?? "";
    this.#box.replaceChildren(...[title && element("strong", {}, title), ...details].filter(Boolean));
    this.#box.setAttribute("aria-busy", false);
  }
}

const paragraph = (...parts) => element("p", {}, ...parts);
const list = (items) => items.length > 0 && element("ul", {}, ...items);

/** Returns the offset of the value at a path, or of the nearest one around it. */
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

// The panel where the constraint is made: its mode, its text, and the settings.

import { announce, byId, element } from "./dom.js";
import { Editor } from "./editor.js";
import { EXAMPLES } from "./examples.js";
import { setUpInference } from "./inference.js";
import { Numeral, placeOf, TextError } from "./json-reader.js";
import { MODES } from "./modes.js";
import { lasting } from "./storage.js";
import { Verdict } from "./verdict.js";

export class Bench {
  #connection;
  #editor;
  #verdict;
  #name;
  #drafts = {};
  #settings = byId("settings");

  constructor(api, connection) {
    this.#connection = connection;
    this.#editor = new Editor(byId("editor"), () => {
      lasting.set(`draft:${this.#name}`, (this.#drafts[this.#name] = this.#editor.text));
      this.#check({ typing: true });
    });
    this.#verdict = new Verdict(api, this.#editor);
    setUpInference(api, (schema) => this.#editor.replace(schema));

    for (const [value, { label }] of Object.entries(MODES)) {
      const radio = element("input", { type: "radio", name: "mode", value, onchange: () => this.#open(value) });
      byId("modes").append(element("label", {}, radio, label));
    }
    this.#settings.addEventListener("submit", (event) => event.preventDefault());
    this.#settings.querySelector(".switches").addEventListener("change", () => this.#check({ typing: true }));
    connection.addEventListener("change", () => {
      byId("effort").hidden = connection.model?.capabilities.reasoning === false;
      this.#check();
    });
    const last = lasting.get("mode");
    this.#open(Object.hasOwn(MODES, last) ? last : "schema");
  }

  load(example) {
    this.#open(example.mode);
    if (example.text) this.#editor.replace(example.text);
  }

  /** The mode and the body of a request for these messages. On a mistake it is null, and the focus is there. */
  request(messages) {
    if (!this.#settings.checkValidity()) {
      this.#settings.querySelector("details").open = true;
      this.#settings.reportValidity();
      return null;
    }
    try {
      return { mode: MODES[this.#name], body: this.#body(messages) };
    } catch (error) {
      if (!(error instanceof TextError)) throw error;
      this.#check();
      this.#editor.goTo(error.offset);
      announce(`Not sent. At ${placeOf(this.#editor.text, error.offset)}: ${error.message}`);
      return null;
    }
  }

  #body(messages) {
    const { system, temperature, maxTokens, seed, effort, closeOnBudget } = this.#settings.elements;
    // A model that always had to call a tool could never say what came of it.
    const { fields } = this.#constraint({ mayAnswer: messages.at(-1).role === "tool" });
    return {
      model: this.#connection.model?.id,
      messages: system.value.trim() ? [{ role: "system", content: system.value }, ...messages] : messages,
      ...fields,
      temperature: temperature.value ? temperature.valueAsNumber : undefined,
      max_tokens: maxTokens.value ? maxTokens.valueAsNumber : undefined,
      seed: seed.value ? new Numeral(String(BigInt(seed.value))) : undefined,
      reasoning_effort: (!byId("effort").hidden && effort.value) || undefined,
      mortise: closeOnBudget.checked ? { close_on_budget: true } : undefined,
    };
  }

  #constraint({ mayAnswer = false } = {}) {
    const { read, fields } = MODES[this.#name];
    const { mustCall, parallel } = this.#settings.elements;
    const { value, places } = read?.(this.#editor.text) ?? {};
    return { fields: fields(value, { mustCall: mustCall.checked && !mayAnswer, parallel: parallel.checked }), places };
  }

  #open(name) {
    this.#name = name;
    lasting.set("mode", name);
    byId("modes").querySelector(`[value=${name}]`).checked = true;
    byId("hint").textContent = MODES[name].hint;
    for (const part of document.querySelectorAll("[data-mode]")) part.hidden = part.dataset.mode !== name;
    this.#drafts[name] ??= lasting.get(`draft:${name}`) ?? EXAMPLES.find(({ mode }) => mode === name).text ?? "";
    this.#editor.open(MODES[name].editor, this.#drafts[name]);
    this.#check();
  }

  #check(how) {
    this.#verdict.check(() => this.#constraint(), this.#connection.model, how);
  }
}

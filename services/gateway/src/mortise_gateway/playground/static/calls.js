// A reply's tool calls, as cards where the user types each result.

import { code, element, submitOnEnter } from "./dom.js";
import { Output } from "./output.js";

const NOT_RUN = "The call was not run.";

export class Calls {
  node = element("form", {
    class: "calls",
    hidden: "",
    "aria-label": "Tool calls",
    onsubmit: (event) => event.preventDefault(),
  });
  #cards = [];
  #button = element("button", { class: "primary" });

  get names() {
    return this.#cards.map((card) => card.name);
  }

  /** Returns the calls as the assistant's message has them. */
  get wire() {
    return this.#cards.map(({ id, type, name, output }) => ({
      id,
      type,
      [type]: { name, [type === "custom" ? "input" : "arguments"]: output.text },
    }));
  }

  /** Returns the results as messages. Every call needs one before the chat can go on. */
  get results() {
    return this.#cards.map(({ id, result }) => ({ role: "tool", tool_call_id: id, content: result.value || NOT_RUN }));
  }

  outputOf(index) {
    return this.#cards[index]?.output;
  }

  add(delta, forced) {
    const card = (this.#cards[delta.index] ??= this.#newCard(delta));
    card.output.append(delta.custom?.input ?? delta.function?.arguments ?? "", forced);
  }

  /** Lets the user type the results. Enter goes on to the next that is missing, and then calls `onResults`. */
  open(onResults) {
    for (const { node, name, result } of this.#cards) node.append(element("label", {}, `Result of ${name}`, result));
    this.#button.textContent = this.#cards.length > 1 ? "Send the results" : "Send the result";
    this.node.append(this.#button);
    this.node.addEventListener("submit", () => {
      if (this.#button.isConnected && !this.focus()) onResults();
    });
  }

  /** Puts the focus on the first result that is missing, if there is one. */
  focus() {
    const missing = this.#cards.find(({ result }) => !result.value);
    missing?.result.focus();
    return Boolean(missing);
  }

  close() {
    this.#button.remove();
    for (const { result } of this.#cards) {
      result.value ||= NOT_RUN;
      result.readOnly = true;
    }
  }

  #newCard({ id, type, [type]: { name } }) {
    const output = new Output({ code: true, json: type === "function" });
    const heading = element("h3", {}, element("span", { class: "eyebrow" }, "Tool call"), " ", code(name));
    const node = element("div", { class: "call" }, heading, output.node);
    const result = element("textarea", { rows: 2, placeholder: "What did the tool return?", onkeydown: submitOnEnter });
    this.node.append(node);
    this.node.hidden = false;
    return { id, type, name, output, node, result };
  }
}

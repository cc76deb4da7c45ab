// One reply on the page, from its first chunk to its verdict.

import { Calls } from "./calls.js";
import { copyButton } from "./clipboard.js";
import { announce, element } from "./dom.js";
import { figures } from "./figures.js";
import { MODES } from "./modes.js";
import { Output } from "./output.js";
import { asCurl, asPython } from "./snippets.js";

const LONGEST_ANNOUNCEMENT = 600;
const FAILURES = { 401: "Key refused", 429: "Too many requests", 503: "Unavailable" };

export class Reply {
  calls = new Calls();
  #constrained;
  #output;
  #badge = element("span", { class: "badge" }, "Waiting");
  #model;
  #body;
  #thought = element("p", { dir: "auto" });
  #reasoning = element(
    "details",
    { class: "reasoning", hidden: "" },
    element("summary", {}, "Reasoning"),
    this.#thought,
  );
  #sentAt = performance.now();
  #facts = {};

  constructor({ mode, body }, { needsKey }) {
    this.#constrained = mode !== MODES.text && mode !== MODES.tools;
    this.#output = new Output({ code: this.#constrained, json: mode.answersInJson });
    this.#model = new Text(body.model ?? "");
    this.#body = element("div", { class: "reply-body" }, this.#reasoning, this.#output.node, this.calls.node);
    const copy = element(
      "div",
      { class: "copy" },
      copyButton("Copy as curl", () => asCurl(body, { needsKey })),
      copyButton("Copy as Python", () => asPython(body, { needsKey })),
    );
    const title = element("h2", {}, element("b", {}, mode.label), " ", this.#model);
    const head = element("div", { class: "reply-head" }, this.#badge, title, copy);
    this.node = element("li", { class: "reply", "aria-busy": "true" }, head, this.#body);
  }

  /** For the history. Null if the model has said nothing. */
  get message() {
    const [content, calls] = [this.#output.text, this.calls.wire];
    if (!content && !calls.length) return null;
    return { role: "assistant", content: content || null, tool_calls: calls.length ? calls : undefined };
  }

  add({ model, choices: [choice], mortise, usage }) {
    const facts = this.#facts;
    facts.firstAt ??= performance.now() - this.#sentAt;
    facts.report ??= mortise;
    facts.usage ??= usage;
    facts.reason ??= choice?.finish_reason;
    // A fallback may have answered.
    this.#model.data = model;
    const { reasoning, content, tool_calls: calls = [] } = choice?.delta ?? {};
    if (reasoning) {
      if (this.#reasoning.hidden) Object.assign(this.#reasoning, { hidden: false, open: true });
      this.#thought.append(reasoning);
    } else if ((content || calls.length) && !this.message) this.#reasoning.open = false;
    if (content) this.#output.append(content, this.#constrained ? choice.forced?.content : null);
    calls.forEach((call, index) => this.calls.add(call, choice.forced?.tool_calls[index]));
    this.#badge.textContent = reasoning ? "Thinking" : "Writing";
  }

  /** The server's validator has passed whatever ends in `stop` or `tool_calls`. */
  finish() {
    const { reason, report } = this.#facts;
    if (reason === "length") {
      const risk = this.#constrained ? ", so it may not be valid" : "";
      this.#end("warn", "Cut off", `The reply ran out of tokens${risk}. Max tokens is under Settings.`);
    } else if (this.#constrained || reason === "tool_calls") {
      this.#end("good", "Valid", report?.closed_early && "It was steered to an end within max tokens.");
    } else this.#end("", "Done", !this.message && "The model wrote nothing.");
  }

  stopped() {
    this.#end("warn", "Stopped", this.#constrained && this.message && "It was stopped before the validator saw it.");
  }

  /** Returns the button, which calls `retry`. */
  failed(error, retry) {
    const title = error.code === "constraint_unsatisfied" ? "Not valid" : (FAILURES[error.status] ?? "Failed");
    const message = error.message + (error.retryAfter ? `\nTry again in ${error.retryAfter} s.` : "");
    const button = element("button", { type: "button", onclick: retry }, "Try again");
    this.#body.append(element("div", { class: "failure" }, element("p", {}, message), button));
    this.#end("bad", title, null, message);
    return button;
  }

  #end(tone, title, remark, said = this.#gist()) {
    this.#badge.textContent = title;
    this.#badge.dataset.tone = tone;
    if (remark) this.#body.append(element("p", { class: "remark" }, remark));
    this.node.append(figures({ ...this.#facts, endedAt: performance.now() - this.#sentAt }));
    this.node.setAttribute("aria-busy", false);
    announce(`${title}. ${said}`);
  }

  /** A screen reader hears the reply once, at its end, and not token by token. */
  #gist() {
    const calls = this.calls.names.map((name) => `Calls ${name}.`);
    return [this.#output.text.slice(0, LONGEST_ANNOUNCEMENT), ...calls].join(" ").trim();
  }
}

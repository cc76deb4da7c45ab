// The conversation: what is sent, what is kept of it, and where the focus goes.

import { ApiError } from "./api.js";
import { byId, element, submitOnEnter } from "./dom.js";
import { EXAMPLES } from "./examples.js";
import { Images, thumbnail } from "./images.js";
import { Reply } from "./reply.js";
import { following, scrollToEnd } from "./scrolling.js";

export class Chat {
  #api;
  #connection;
  #bench;
  #images;
  #field = byId("message");
  #button = byId("send");
  // Whatever is on the screen is in here, or is marked as left out.
  #history = [];
  // Only the last reply can wait for results or be tried again.
  #openCalls = null;
  #failed = null;
  #running = null;
  #awaited = null;

  constructor(api, connection, bench) {
    this.#api = api;
    this.#connection = connection;
    this.#bench = bench;
    this.#images = new Images(connection);
    this.#field.addEventListener("keydown", submitOnEnter);
    byId("composer").addEventListener("submit", (event) => {
      event.preventDefault();
      if (!this.#running) this.#sendMessage();
    });
    // It is one button for Send and Stop, so that it keeps the focus. A double click must not do both.
    this.#button.addEventListener("click", (event) => {
      if (this.#running || event.detail > 1) event.preventDefault();
      if (event.detail <= 1) this.#running?.abort();
    });
    document.addEventListener("keydown", (event) => {
      if (event.key === "Escape" && !event.isComposing && !event.target.closest("dialog")) this.#running?.abort();
    });
    connection.addEventListener("change", () => following(() => this.#awaited?.showSilence(connection.isSilent)));
    byId("new-chat").addEventListener("click", () => this.#clear());
  }

  /** Puts an example's message in the box, unless the user has typed one. */
  suggest(message) {
    const typed = this.#field.value;
    if (!typed.trim() || EXAMPLES.some((example) => example.message === typed)) this.#field.value = message;
    this.#field.focus();
  }

  #clear() {
    this.#running?.abort();
    this.#setRunning(null);
    this.#history = [];
    this.#openCalls = this.#failed = null;
    byId("turns").replaceChildren();
    byId("welcome").hidden = false;
  }

  #sendMessage() {
    const [text, images] = [this.#field.value, this.#images.chosen];
    if (!text.trim() && !images.length) return this.#field.focus();
    const shown = images.map(({ url }) => ({ type: "image_url", image_url: { url } }));
    this.#send([{ role: "user", content: images.length ? [...shown, { type: "text", text }] : text }], () => {
      this.#field.value = "";
      this.#images.clear();
      const speaker = element("h2", { class: "unseen" }, "You");
      const said = element("p", { dir: "auto" }, text);
      byId("turns").append(element("li", { class: "asked" }, speaker, ...images.map(thumbnail), said));
    });
  }

  /** Sends the messages. `onSent` is not called if the bench has a mistake, so nothing typed is lost. */
  async #send(said, onSent) {
    const history = [...this.#history, ...(this.#openCalls?.results ?? [])];
    const request = this.#bench.request([...history, ...said]);
    if (!request) return;
    const hadFocus = byId("turns").contains(document.activeElement);
    this.#history = history;
    this.#openCalls?.close();
    this.#openCalls = null;
    this.#failed?.leaveOut();
    this.#failed = null;
    onSent?.();

    const reply = new Reply(request, { needsKey: Boolean(this.#api.key) });
    byId("welcome").hidden = true;
    byId("turns").append(reply.node);
    if (hadFocus) this.#field.focus();
    scrollToEnd();

    const running = new AbortController();
    this.#setRunning(running, reply);
    reply.showSilence(this.#connection.isSilent);
    const failure = await this.#stream(request.body, reply, running.signal).catch((error) => error);
    if (this.#running !== running) return; // the chat was cleared
    this.#setRunning(null);
    following(() => {
      if (running.signal.aborted) reply.stopped();
      else if (failure) return this.#onFailed(reply, said, failure);
      else reply.finish();
      this.#keep(reply, said);
    });
  }

  async #stream(body, reply, signal) {
    const mortise = { ...body.mortise, mark_forced: true, stream_arguments: false };
    const streamed = { ...body, mortise, stream: true, stream_options: { include_usage: true } };
    for await (const chunk of this.#api.stream("chat/completions", streamed, signal)) following(() => reply.add(chunk));
  }

  #onFailed(reply, said, error) {
    // Its message is not kept, as it may be the cause: one that is too long would fail every later request.
    this.#failed = reply;
    reply.failed(error, { answersMessage: said.length > 0, retry: () => this.#send(said, () => reply.node.remove()) });
    if (!(error instanceof ApiError)) throw error;
    // The server may be away, or have changed its keys or its models.
    if ([0, 401, 403, 404].includes(error.status)) this.#connection.refresh();
  }

  #keep({ message, calls }, said) {
    this.#history.push(...said);
    if (message) this.#history.push(message);
    if (!message?.tool_calls) return;
    this.#openCalls = calls;
    calls.open(() => this.#send([]));
    const idle = [this.#field, this.#button, document.body].includes(document.activeElement) && !this.#field.value;
    if (idle) calls.focus();
  }

  #setRunning(running, reply = null) {
    this.#running = running;
    this.#awaited = reply;
    this.#button.textContent = running ? "Stop" : "Send";
    this.#button.classList.toggle("stop", Boolean(running));
  }
}

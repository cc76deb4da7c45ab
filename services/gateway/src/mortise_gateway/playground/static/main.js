// Puts the page together.

import { Api } from "./api.js";
import { Bench } from "./bench.js";
import { Chat } from "./chat.js";
import { Connection } from "./connection.js";
import { byId, element } from "./dom.js";
import { EXAMPLES } from "./examples.js";
import { MODES } from "./modes.js";
import { setUpTheme } from "./theme.js";

setUpTheme();
const api = new Api();
const connection = new Connection(api);
const bench = new Bench(api, connection);
const chat = new Chat(api, connection, bench);

for (const example of EXAMPLES) {
  const onclick = () => {
    bench.load(example);
    chat.suggest(example.message);
  };
  const card = element(
    "button",
    { type: "button", onclick },
    element("strong", {}, example.title),
    element("span", { class: "eyebrow" }, MODES[example.mode].label),
    element("small", {}, example.about),
  );
  byId("examples").append(element("li", {}, card));
}
for (const button of document.querySelectorAll("dialog [data-close]")) {
  button.addEventListener("click", () => button.closest("dialog").close());
}
byId("skip").addEventListener("click", () => byId("message").focus());

connection.refresh();

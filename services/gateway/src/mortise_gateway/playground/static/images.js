// The images that go with the next message. They are chosen, pasted or dropped, and are never saved.

import { announce, byId, element, link } from "./dom.js";

const TYPES = ["image/png", "image/jpeg", "image/gif", "image/webp"];
// The gateway's limit.
const MOST_MEBIBYTES = 10;

export const thumbnail = ({ name, url }) => element("img", { class: "thumbnail", src: url, alt: name });

export class Images {
  #picker = byId("image-file");
  #chosen = [];

  constructor(connection) {
    this.#picker.accept = TYPES.join(",");
    byId("attach").addEventListener("click", () => this.#picker.click());
    this.#picker.addEventListener("change", () => {
      this.#add([...this.#picker.files]);
      this.#picker.value = ""; // or the same file could not be chosen again
    });
    byId("message").addEventListener("paste", (event) => {
      // Spreadsheets put a picture of the cells beside their text.
      if (!event.clipboardData.types.includes("text/plain")) this.#take(event, event.clipboardData);
    });
    byId("composer").addEventListener("dragover", (event) => {
      if (event.dataTransfer.types.includes("Files")) event.preventDefault();
    });
    byId("composer").addEventListener("drop", (event) => this.#take(event, event.dataTransfer));
    connection.addEventListener("change", () => {
      // Null is a model of which it is not known yet.
      byId("attach").hidden = connection.model?.capabilities.images === false;
    });
  }

  get chosen() {
    return this.#chosen;
  }

  clear() {
    this.#show([]);
  }

  #take(event, { files }) {
    if (!files.length) return;
    event.preventDefault();
    this.#add([...files]);
  }

  async #add(files) {
    const faults = [];
    for (const file of files) {
      try {
        const url = await read(file);
        this.#show([...this.#chosen, { name: file.name, url }]);
        announce(`${file.name} is attached.`);
      } catch (error) {
        faults.push(`${file.name}: ${error.message}`);
      }
    }
    byId("image-fault").textContent = faults.join(" ");
  }

  #show(images) {
    this.#chosen = images;
    byId("image-fault").textContent = "";
    const items = images.map((image) => {
      const remove = link("Remove", () => {
        this.#show(this.#chosen.filter((other) => other !== image));
        byId("message").focus();
      });
      remove.setAttribute("aria-label", `Remove ${image.name}`);
      return element("li", {}, thumbnail(image), remove);
    });
    byId("images").replaceChildren(...items);
  }
}

function read(file) {
  if (!TYPES.includes(file.type)) throw new Error("It is not a PNG, JPEG, GIF or WebP image.");
  if (file.size > MOST_MEBIBYTES * 2 ** 20) throw new Error(`It is larger than the limit of ${MOST_MEBIBYTES} MiB.`);
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.addEventListener("load", () => resolve(reader.result));
    reader.addEventListener("error", () => reject(reader.error));
    reader.readAsDataURL(file);
  });
}

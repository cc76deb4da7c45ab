// Light or dark: as the system has it, until the button says otherwise.

import { byId } from "./dom.js";
import { lasting } from "./storage.js";

export function setUpTheme() {
  const { dataset } = document.documentElement;
  const system = matchMedia("(prefers-color-scheme: dark)");
  const isDark = () => (dataset.theme ? dataset.theme === "dark" : system.matches);
  const show = () => byId("theme").setAttribute("aria-pressed", isDark());

  dataset.theme = lasting.get("theme") ?? "";
  show();
  system.addEventListener("change", show);
  byId("theme").addEventListener("click", () => {
    const dark = !isDark();
    const chosen = dark ? "dark" : "light";
    dataset.theme = dark === system.matches ? "" : chosen;
    lasting.set("theme", dataset.theme);
    show();
  });
}

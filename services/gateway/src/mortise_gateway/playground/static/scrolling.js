// Keeps the end of the conversation in view as it grows, unless the user has scrolled up to read.

import { byId } from "./dom.js";

const SLACK_PIXELS = 60;

/** On a narrow screen, the whole page scrolls. */
function scroller() {
  const column = byId("scroller");
  return getComputedStyle(column).overflowY === "visible" ? document.scrollingElement : column;
}

export function scrollToEnd() {
  scroller().scrollTop = scroller().scrollHeight;
}

export function following(change) {
  const { scrollHeight, scrollTop, clientHeight } = scroller();
  change();
  if (scrollHeight - scrollTop - clientHeight < SLACK_PIXELS) scrollToEnd();
}

// Colours one line of the editor. Each group's name is a class in editor.css.

import { element } from "./dom.js";

const STRING = String.raw`"(?:[^"\\]|\\.)*"?`;
const PATTERNS = {
  json: String.raw`(?<key>${STRING}(?<=")(?=\s*:))|(?<string>${STRING})|(?<literal>-?\d[\d.eE+-]*|\b(?:true|false|null)\b)|(?<punctuation>[{}[\],:])`,
  regex: String.raw`(?<literal>\\.|\{\d*,?\d*\})|(?<string>\[(?:[^\]\\]|\\.)*\]?)|(?<sign>[()|*+?^$.])`,
  grammar: String.raw`(?<comment>(?://|#).*)|(?<string>${STRING})|(?<literal>/(?:[^/\\]|\\.)+/)|(?<key>^[\w-]+(?=\s*:))|(?<punctuation>[:=()|*+?])`,
};

export function coloured(line, syntax) {
  if (!syntax) return [line];
  const pieces = [];
  let end = 0;
  for (const match of line.matchAll(new RegExp(PATTERNS[syntax], "g"))) {
    const kind = Object.keys(match.groups).find((name) => match.groups[name]);
    pieces.push(line.slice(end, match.index), element("span", { class: kind }, match[0]));
    end = match.index + match[0].length;
  }
  return [...pieces, line.slice(end)];
}

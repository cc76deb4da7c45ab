// What a reply's `mortise` field has to warn of, in words.

import { code, element } from "./dom.js";

const DECLINED = "The model declined the tools, so it was asked again without them.";

/** Returns a list item for each warning. `callNames` are the names of the reply's calls. */
export function notes({ overruled, tools_declined: declined, ignored }, callNames) {
  return [
    ...(overruled ?? []).map((value) => overruledValue(value, callNames)),
    declined && [DECLINED],
    ignored?.length && ["Ignored in this request: ", code(ignored.join(", "))],
  ]
    .filter(Boolean)
    .map((parts) => element("li", {}, ...parts));
}

function overruledValue({ path, tool_call: call, keyword, probability, wanted }, callNames) {
  return [
    ...(path ? [code(path)] : [call == null ? "The answer" : "The input"]),
    call != null && ` of ${callNames[call] ?? `call ${call + 1}`}`,
    " was overruled by ",
    keyword ? code(keyword) : "the constraint",
    ": the model wanted ",
    wanted ? code(wanted) : "something else",
    ` (${Math.round(100 * probability)}%).`,
  ];
}

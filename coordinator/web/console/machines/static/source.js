// The definition as text, in a code editor.

import { isJson } from "./files.js";
import { createEditor } from "./vendor/prism-code-editor/index.js";
import "./vendor/prism-code-editor/prism/languages/json.js";
import "./vendor/prism-code-editor/prism/languages/yaml.js";

const lineAt = (text, offset) => text.slice(0, offset).split("\n").length;
const keyPattern = (key) => new RegExp(`(?<=^|[\\s{,])["']?${key.replace(/[^\w\s]/g, (sign) => (sign < "\x7f" ? `\\${sign}` : sign))}["']?[ \\t]*:`, "gm");

// A state's name is also a key of Seata's edges, which are indented further.
function offsetOfKey(text, key, from, isOutermost) {
  const offsets = [...text.slice(from).matchAll(keyPattern(key))].map((match) => from + match.index);
  const column = (offset) => offset - text.lastIndexOf("\n", offset);
  return (isOutermost ? offsets.sort((a, b) => column(a) - column(b)) : offsets)[0] ?? from;
}

export class Source {
  #code;

  constructor(element, onInput) {
    this.#code = createEditor(element, { value: "", language: "json" });
    const { textarea, keyCommandMap } = this.#code;
    textarea.ariaLabel = "Definition";
    textarea.addEventListener("input", () => onInput(textarea.value, textarea));
    keyCommandMap.Enter = (_, [start], text) => document.execCommand("insertText", false, `\n${text.slice(0, start).split("\n").at(-1).match(/^[ \t]*/)[0]}`);
  }

  show(text) {
    const { value, options, textarea } = this.#code;
    const [shown, language] = [text.replace(/\r\n?/g, "\n"), isJson(text) ? "json" : "yaml"];
    if (shown === value) return language !== options.language && this.#code.setOptions({ language });
    let caret = 0;
    while (caret < shown.length && shown[caret] === value[caret]) caret++;
    this.#code.setOptions({ value: shown, language });
    if (this.#code.focused) textarea.setSelectionRange(caret, caret);
  }

  // Where a fault is: the line that its message names, or that of its state and attribute.
  #offsetOf({ state, field, message = "" }) {
    const text = this.#code.value;
    const [, line, column = 1] = (state === null && !field && message.match(/\bline (\d+)(?:, column (\d+))?/)) || [];
    if (line) return text.split("\n").slice(0, line - 1).reduce((sum, one) => sum + one.length + 1, column - 1);
    const start = state === null ? 0 : offsetOfKey(text, state, offsetOfKey(text, "States", 0, true), true);
    const inner = field ? offsetOfKey(text, field.split(".")[0], start, state === null) : start;
    const indent = (offset) => text.slice(text.lastIndexOf("\n", offset) + 1, offset).length;
    // A missing attribute would be found in a later state.
    const hasLeftState = state !== null && new RegExp(`\\n {0,${indent(start)}}[^\\s#]`).test(text.slice(start, inner));
    return hasLeftState ? start : inner;
  }

  mark(faults) {
    const { lines, value } = this.#code;
    for (const line of [...lines]) line.classList.remove("faulty");
    for (const fault of faults.slice(0, 50)) lines[lineAt(value, this.#offsetOf(fault))]?.classList.add("faulty");
  }

  goTo(place, takesFocus) {
    const { lines, value, textarea, container } = this.#code;
    const offset = this.#offsetOf(place);
    textarea.setSelectionRange(offset, offset);
    this.#code.update(); // Highlights the line.
    if (takesFocus) textarea.focus({ preventScroll: true });
    container.scrollTo(0, (lines[lineAt(value, offset)]?.offsetTop ?? container.scrollHeight) - container.clientHeight / 3);
  }
}

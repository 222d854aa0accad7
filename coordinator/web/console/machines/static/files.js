// Opening and exporting a definition's file.

import { completeLayout } from "./edits.js";
import { isFromSeata } from "./layout.js";
import { typesUnknownToSeata } from "./seata.js";
import { tell } from "./server.js";
import { copyOf, format, html, isSame } from "./tools.js";

const LARGEST_FILE_BYTES = 4 << 20; // Far more than the coordinator accepts. A larger one would only freeze the page.
const BEFORE_JSON = /^(?:\s|\/\/[^\n]*\n|\/\*(?:[^*]|\*(?!\/))*\*\/)*\{/;

export const isJson = (text) => BEFORE_JSON.test(text);

// Returns the text, or null after telling why not.
export async function readFile(file) {
  const refuse = (why) => (tell("file", "bad", `${file.name} was not opened: ${why}`), null);
  if (file.size > LARGEST_FILE_BYTES) return refuse("it is too large for a definition.");
  const bytes = await file.arrayBuffer().catch(() => null);
  if (!bytes) return refuse("it cannot be read.");
  try {
    const text = new TextDecoder("utf-8", { fatal: true }).decode(bytes);
    if (!text.includes("\0")) return tell("file"), text;
  } catch {}
  return refuse("it is not UTF-8. Save it as UTF-8.");
}

// The addresses go on one line of their own, so that the rest stays as it was written, with its comments.
function withAddresses(text, definition, addresses) {
  if (!Object.keys(addresses).length) return text;
  const line = JSON.stringify(addresses);
  if (isJson(text)) return text.replace(BEFORE_JSON, (start) => `${start}\n  "Services": ${line},`);
  const isPlainYaml = /^["']?States["']? *:/m.test(text) && !/^\.\.\.|\S[^]*^---/m.test(text.replace(/^[#%].*/gm, ""));
  return isPlainYaml ? `${text}${text.endsWith("\n") ? "" : "\n"}Services: ${line}\n` : withAddresses(format(definition), definition, addresses);
}

// Its current designer reads neither YAML, nor comments, nor its own older export, so such a text goes out as it is.
function isInSeatasFormat(text) {
  try {
    return "States" in JSON.parse(text);
  } catch {
    return false;
  }
}

export function exportFile(editor) {
  const { definition, unread } = editor.draft;
  let { text } = editor.draft;
  const notes = unread.map(({ state, field }) => `The file lacks what you typed in ${state} · ${field}, which cannot be read.`);
  if (definition && isFromSeata(definition) && isInSeatasFormat(text)) {
    const completed = copyOf(definition); // An edit of the text leaves Seata's edges behind.
    completeLayout(completed);
    if (!isSame(completed, definition)) text = format(completed);
    notes.push(...typesUnknownToSeata(definition).map((type) => `Seata's designer cannot open a file with a state of type ${type}.`));
  }
  if (definition) text = withAddresses(text, definition, editor.addresses);
  else if (Object.keys(editor.addresses).length) notes.push("The file lacks the service addresses, since its text has not been read.");
  tell("file", notes.length && "warn", notes.join(" "));
  const href = URL.createObjectURL(new Blob([text]));
  html("a", { href, download: `${editor.name || "machine"}.${isJson(text) ? "json" : "yaml"}` }).click();
  URL.revokeObjectURL(href);
}

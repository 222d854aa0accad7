// Keeps the draft in the browser's storage. Each page has an entry of its own, so two tabs never overwrite each other.

import { tell } from "./server.js";
import { button, parse, randomId } from "./tools.js";

const PREFIX = "tcc.draft.";
export const timeOf = (entry) => new Date(entry.at).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });

// Returns the drafts of this team, the newest first. A browser may forbid storage.
export function storedDrafts(team) {
  try {
    const entries = Object.keys(localStorage).filter((key) => key.startsWith(PREFIX)).map((key) => ({ ...parse(localStorage[key]), key }));
    return entries.filter((entry) => entry.team === team).sort((a, b) => b.at - a.at);
  } catch {
    return [];
  }
}

export class Drafts {
  #key = PREFIX + randomId();
  #editor;
  #opened;
  #isKept = true;
  #isFinished = false;

  constructor(editor, opened) {
    [this.#editor, this.#opened] = [editor, opened];
    addEventListener("pagehide", () => this.save(false));
    addEventListener("pageshow", ({ persisted }) => persisted && this.save());
    addEventListener("beforeunload", (event) => !this.#isKept && !this.#isFinished && event.preventDefault());
  }

  // Goes on with the draft that this tab had before a reload, or else with the newest one of a closed tab.
  resume() {
    const { name, team, version, latest_version: latest } = this.#opened;
    const entries = storedDrafts(team).filter((entry) => entry.name === name);
    const closed = entries.filter((entry) => !entry.isOpen && (version === latest || entry.version === version));
    const own = closed.find((entry) => entry.key === history.state?.draft);
    const resumed = own ?? (history.state?.draft || this.#opened.is_just_published ? null : closed[0]);
    history.replaceState({ draft: this.#key }, "");
    if (resumed) this.#take(resumed);
    else this.#editor.revert();
    for (const entry of entries.filter((entry) => entry !== resumed)) this.#offer(entry);
  }

  save(isOpen = true) {
    const { name, team, version } = this.#opened;
    const isNeeded = this.#editor.isChanged && !this.#isFinished;
    const entry = { name, team, version, isOpen, at: Date.now(), title: this.#editor.name, draft: { ...this.#editor.draft, definition: null } };
    try {
      if (isNeeded) localStorage.setItem(this.#key, JSON.stringify(entry));
      else localStorage.removeItem(this.#key);
      this.#isKept = true;
    } catch {
      this.#isKept = !isNeeded;
    }
    tell("storage", !this.#isKept && "warn", "This browser cannot keep the draft: its storage is full or turned off. Export before you leave.");
    return this.#isKept;
  }

  // The draft has been published.
  finish() {
    this.#isFinished = true;
    this.save();
  }

  #take(entry) {
    this.#editor.update(entry.draft);
    if (this.save()) localStorage.removeItem(entry.key);
    const origin = entry.version === this.#opened.version ? "" : `, made from version ${entry.version},`;
    const discard = button("Discard it", () => (this.#editor.revert(), tell("restored")), "small");
    tell("restored", "busy", `Your draft of ${timeOf(entry)}${origin} is restored. `, discard);
  }

  #offer(entry) {
    const isWanted = () => !this.#editor.isChanged || confirm("Replace the changes on the screen with that draft? Undo brings them back.");
    const restore = button("Restore it", () => isWanted() && (tell(entry.key), this.#take(entry)), "small");
    const discard = button("Delete it", () => (tell(entry.key), localStorage.removeItem(entry.key)), "small quiet");
    tell(entry.key, "plain", `Another tab has, or had, a draft of ${entry.title || "a new machine"} from ${timeOf(entry)}. `, restore, discard);
  }
}

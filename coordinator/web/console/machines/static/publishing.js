// Publishing shows what will change. It replaces only a version that the editor has seen.

import { changeList, changesBetween, isContested, merged } from "./changes.js";
import { contentOf } from "./editor.js";
import { request, tell } from "./server.js";
import { button, byId, html, own } from "./tools.js";

const NOTHING = { definition: {}, services: {} };
const dialog = byId("review");

function show(title, body, ...actions) {
  const cancel = button("Cancel", () => dialog.close(), "quiet", { autofocus: "" });
  dialog.replaceChildren(html("h2", { id: "review-title" }, title), html("div", { class: "stack" }, body), html("div", { class: "buttons" }, cancel, actions));
  if (!dialog.open) dialog.showModal();
}

function fetchVersion(name, version) {
  const query = new URLSearchParams({ name, ...(version && { version }) });
  return request(`${byId("publish").dataset.read}?${query}`).catch((failure) => (failure.code === "machine_not_found" ? null : Promise.reject(failure)));
}

export class Publisher {
  #editor;
  #mayPublish;
  #onPublished;

  constructor(editor, mayPublish, onPublished) {
    [this.#editor, this.#mayPublish, this.#onPublished] = [editor, mayPublish, onPublished];
  }

  async review() {
    await this.#editor.checked();
    if (!this.#mayPublish()) return dialog.close();
    const { draft, name } = this.#editor;
    const seen = own(draft.seen, name) ?? 0;
    try {
      const latest = await fetchVersion(name);
      const base = latest && seen && seen !== latest.version && (await fetchVersion(name, seen));
      tell("publishing");
      if (draft !== this.#editor.draft) return this.review();
      const mine = { definition: draft.definition, services: this.#editor.addresses };
      const changes = changesBetween(latest ? contentOf(latest) : NOTHING, contentOf({ name, ...mine }));
      if (latest && !changes.length) this.#showSame(latest);
      else if (latest && seen !== latest.version) this.#showUnseen(latest, base, mine);
      else this.#showChanges(changes, { name, definition: draft.text, services: mine.services, replaces: latest?.version ?? 0 });
    } catch (failure) {
      dialog.close();
      tell("publishing", "bad", "Nothing was published. ", ...failure.parts);
    }
  }

  #showSame({ name, version }) {
    const open = button(`Open version ${version}`, () => this.#onPublished(`${byId("publish").dataset.show}${encodeURIComponent(name)}`));
    show("Nothing to publish", html("p", {}, `Version ${version} of ${name} is the latest, and has exactly this definition and these addresses.`), open);
  }

  #showChanges(changes, body) {
    const { name, replaces } = body;
    const trouble = html("p", { class: "notice bad", role: "alert", hidden: "" });
    const send = button(`Publish version ${replaces + 1}`, async () => {
      send.disabled = true;
      try {
        this.#onPublished((await request(byId("publish").dataset.url, { ...body, ignore_warnings: byId("go-ahead").checked })).location);
      } catch (failure) {
        if (failure.code === "version_conflict") return this.review();
        trouble.replaceChildren(html("span", {}, ...failure.parts));
        [trouble.hidden, send.disabled] = [false, false];
      }
    }, "primary");
    const words = replaces
      ? `These are the changes from version ${replaces}. New instances will run them; running ones keep their version.`
      : "This is a new machine.";
    show(`Publish ${name}`, [trouble, html("p", {}, words), changeList(changes)], send);
  }

  // `base` is the version that the draft was made from, if there is one.
  #showUnseen(latest, base, mine) {
    const { name, version } = latest;
    const editor = this.#editor;
    const seen = { ...editor.draft.seen, [name]: version };
    const goOn = (label) => button(label, () => (editor.update({ seen }), this.review()));
    if (!base) {
      const words = `Its latest version is ${version}, and this draft was not made from it. Choose another name, or see what replacing it would change.`;
      return show(`A machine named ${name} exists`, html("p", {}, words), goOn("Compare with it"));
    }
    const theirs = changesBetween(contentOf(base), contentOf(latest));
    const merge = button("Add them to my draft", () => {
      const { definition, services } = merged(mine, theirs);
      dialog.close();
      editor.edit((old) => (Object.keys(old).forEach((key) => delete old[key]), Object.assign(old, definition)), { seen, services });
      tell("publishing", "busy", `The changes up to version ${version} are in your draft. Look at it, then publish again.`);
    }, "primary");
    const words = `This draft was made from version ${base.version}. Publishing it as it is would undo these later changes.`;
    const list = changeList(theirs, (change) => isContested(change, mine) && "you changed this too, and yours is kept");
    show(`Version ${version} of ${name} is newer than your draft`, [html("p", {}, words), list], goOn("Go on without them"), merge);
  }
}

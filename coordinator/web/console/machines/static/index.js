// Lists this browser's drafts on the page of all machines.

import { storedDrafts, timeOf } from "./drafts.js";
import { byId, html } from "./tools.js";

const { team, show, new: blank } = byId("drafts").dataset;
const drafts = storedDrafts(team);

function item(entry) {
  const href = entry.name ? show + encodeURIComponent(entry.name) : blank;
  return html("li", {}, html("a", { class: "id", href }, entry.title || "New machine"), html("span", { class: "muted" }, timeOf(entry)));
}

byId("drafts").querySelector("ul").append(...drafts.map(item));
byId("drafts").hidden = !drafts.length;

// Every page works without this script. It adds live refresh, a shortcut, and help with selections.

const REFRESH_MILLISECONDS = 2500;
const all = (selector, root = document) => [...root.querySelectorAll(selector)];
const byId = (id) => document.getElementById(id);

// Live refresh: each [data-live] region is replaced by the same region of a fresh copy of the page.

const liveSwitch = byId("live");
let isPointerDown = false;

function isBusy() {
  const hasSelection = document.querySelector("[data-live] :checked") || !getSelection().isCollapsed;
  return document.hidden || hasSelection || isPointerDown || liveSwitch.ariaPressed !== "true";
}

function identity(element) {
  return element.id || element.getAttribute("href") || element.getAttribute("formaction");
}

function replace(region, fresh) {
  for (const details of all("details[id]", fresh)) details.open = byId(details.id)?.open ?? details.open;
  if (region.innerHTML === fresh.innerHTML) return;
  const focused = region.contains(document.activeElement) && identity(document.activeElement);
  const scrolled = all("[data-keep-scroll]", region).map((element) => [element.id, element.scrollLeft]);
  region.replaceChildren(...fresh.childNodes);
  for (const [id, left] of scrolled) byId(id)?.scrollTo(left, 0);
  if (focused) all("a, button, input, summary", region).find((one) => identity(one) === focused)?.focus({ preventScroll: true });
}

async function refresh() {
  if (!isBusy()) {
    const options = { headers: { "X-Refresh": "1" }, redirect: "error", signal: AbortSignal.timeout(10_000) };
    const reply = await fetch(location.href, options).catch(() => null);
    const text = reply?.ok && (await reply.text().catch(() => false));
    // Figures that have stopped moving must not pass for calm.
    liveSwitch.classList.toggle("lost", !text);
    liveSwitch.textContent = text ? "Live" : reply?.status === 401 ? "Signed out: reload" : "Out of date: reload";
    if (text && !isBusy()) {
      const fresh = all("[data-live]", new DOMParser().parseFromString(text, "text/html"));
      all("[data-live]").forEach((region, position) => fresh[position] && replace(region, fresh[position]));
    }
  }
  setTimeout(refresh, REFRESH_MILLISECONDS);
}

if (liveSwitch) {
  liveSwitch.hidden = false;
  liveSwitch.addEventListener("click", () => (liveSwitch.ariaPressed = String(liveSwitch.ariaPressed !== "true")));
  for (const type of ["pointerdown", "pointerup", "pointercancel"]) {
    addEventListener(type, () => (isPointerDown = type === "pointerdown"));
  }
  setTimeout(refresh, REFRESH_MILLISECONDS);
}

addEventListener("keydown", (event) => {
  const isTyping = event.target.closest("input:not([type=checkbox]), textarea, select, [contenteditable]");
  if (event.key === "/" && !isTyping && !event.ctrlKey && !event.metaKey && byId("search")) {
    event.preventDefault();
    byId("search").focus();
  }
});

function showSelection() {
  const label = document.querySelector("[data-selection]");
  if (!label) return;
  const rows = all("tbody input[name=id]");
  const count = rows.filter((row) => row.checked).length;
  byId("select-page").checked = count === rows.length;
  label.dataset.selection ||= label.textContent;
  label.textContent = count ? `Act on ${count} selected` : label.dataset.selection;
}

addEventListener("change", (event) => {
  if (event.target.id === "select-page") for (const row of all("tbody input[name=id]")) row.checked = event.target.checked;
  showSelection();
});
// After Back the browser ticks the rows again, and sends no event for that.
addEventListener("pageshow", () => setTimeout(showSelection));

// A preview stands for the values that it was made with.
addEventListener("input", (event) => byId(event.target.form?.dataset.outdates)?.remove());

addEventListener("click", (event) => {
  const link = event.target.closest(".graph a");
  if (link) document.querySelector(link.getAttribute("href")).open = true;
});

// One page searches only so far. Go on until something is found.
if (byId("searching")) location.replace(document.querySelector("[rel=next]").href);

// On a phone, show the current section's tab and fold the filters away.
const tab = document.querySelector(".bar [aria-current]");
tab?.parentElement.scrollTo(tab.offsetLeft - innerWidth / 2, 0);
if (matchMedia("(max-width: 760px)").matches) for (const details of all(".folded")) details.open = false;

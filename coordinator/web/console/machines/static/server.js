// Requests to the coordinator, and the notice above the designer.

import { byId, html, parse } from "./tools.js";

const PATIENCE_MILLISECONDS = 30_000;
const tokenIn = (page) => page.querySelector("[name=csrf-token]")?.content;
let token = tokenIn(document);

export class Failure extends Error {
  // With no status, the coordinator gave no answer.
  constructor(status, { code, field, detail } = {}) {
    super(status === 401 ? "The session has ended." : detail ? [field, detail].filter((part) => part).join(": ") : "The coordinator does not answer.");
    Object.assign(this, { status, code, isPassing: !detail || status === 401 || status === 429 || status >= 500 });
  }

  get parts() {
    const signIn = this.status === 401 && [" ", html("a", { href: location.href, target: "_blank" }, "Sign in again"), " and go on here."];
    return [this.message, signIn, this.isPassing && " Your changes are still here."];
  }
}

async function send(url, body) {
  const headers = { "Content-Type": "application/json", "X-CSRF-Token": token, "X-Refresh": "1" };
  const options = { method: body ? "POST" : "GET", headers, body: JSON.stringify(body), signal: AbortSignal.timeout(PATIENCE_MILLISECONDS) };
  const reply = await fetch(url, options).catch(() => null);
  const answer = await reply?.text().then(parse).catch(() => null);
  if (!reply?.ok || !answer) throw new Failure(reply?.status, answer ?? {});
  return answer;
}

// Throws a `Failure`.
export async function request(url, body) {
  try {
    return await send(url, body);
  } catch (failure) {
    if (failure.code !== "csrf") throw failure;
    // A session that began after this page was loaded may have another token.
    const page = await fetch(location.href, { headers: { "X-Refresh": "1" } }).then((reply) => reply.text()).catch(() => "");
    token = tokenIn(new DOMParser().parseFromString(page, "text/html")) ?? token;
    return send(url, body);
  }
}

// Each topic has one notice. With no tone, it is removed.
export function tell(topic, tone, ...parts) {
  const old = byId("notices").querySelector(`[data-topic="${topic}"]`);
  const close = html("button", { class: "close", "aria-label": "Dismiss", onclick: () => tell(topic) }, "×");
  const notice = tone && html("p", { class: `notice ${tone}`, role: tone === "bad" && "alert", "data-topic": topic }, html("span", {}, ...parts), close);
  if (old?.textContent === notice?.textContent) return;
  old?.remove();
  if (notice) byId("notices").append(notice);
}

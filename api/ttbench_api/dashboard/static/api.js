// Requests that change something, and how their failures show.

// The cookie alone only reads: cookies.py says why.
const KEY = "ttbench-key";

export class Problem extends Error {
  constructor({ detail, field, status }) {
    super(detail);
    Object.assign(this, { field, status });
  }
}

export async function logIn(tokenOrCode) {
  const Authorization = `Bearer ${encodeURIComponent(tokenOrCode.trim())}`;
  const response = await send("/login", { method: "POST", headers: { Authorization } });
  localStorage.setItem(KEY, (await response.json()).key);
}

export async function call(method, path, body) {
  const headers = {
    "Content-Type": "application/json",
    "X-TTBench-Key": localStorage.getItem(KEY) ?? "",
  };
  try {
    return await send(path, { method, headers, body });
  } catch (problem) {
    if (problem.status === 401) goToLogin();
    throw problem;
  }
}

export function goToLogin() {
  location.assign(`/login?${new URLSearchParams({ next: location.pathname + location.search })}`);
}

/** Run an action that ends by leaving the page, or show why not. A double click runs it once. */
export async function attempt(form, action) {
  if (form.ariaBusy) return;
  const notice = document.getElementById("problem");
  notice.hidden = true;
  form.ariaBusy = "true";
  try {
    await action();
    addEventListener("pagehide", () => (form.ariaBusy = null));
  } catch (problem) {
    form.ariaBusy = null;
    notice.textContent = problem.message;
    notice.hidden = false;
    notice.scrollIntoView({ block: "nearest" });
  }
}

async function send(path, request) {
  const response = await fetch(path, request).catch(() => {
    throw new Problem({ detail: "The service cannot be reached. Try again." });
  });
  if (response.ok) return response;
  const ofProxy = { detail: `The service answered ${response.status}.`, status: response.status };
  throw new Problem(await response.json().catch(() => ofProxy));
}

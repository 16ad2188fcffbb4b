// Requests that change something, and how their failures show.

// The cookie alone only reads: auth.py says why.
const KEY = "ttbench-key";

export class Problem extends Error {
  constructor({ detail, field, status }) {
    super(detail);
    Object.assign(this, { field, status });
  }
}

export async function logIn(secret, path = "/login", body = {}) {
  const Authorization = `Bearer ${encodeURIComponent(secret.trim())}`;
  const response = await sendWithKey("POST", path, JSON.stringify(body), { Authorization });
  localStorage.setItem(KEY, (await response.json()).key);
}

export async function beginSignIn() {
  return (await send("/login/oidc", { method: "POST" })).json();
}

/** Leave for the login page only once the login is known to have ended. */
export async function logOut() {
  try {
    await sendWithKey("POST", "/logout");
  } catch (problem) {
    const me = await fetch("/v1/me").catch(() => null);
    if (me?.status !== 401) {
      const state = me?.ok ? "You are still logged in." : "You may still be logged in.";
      const lostKey = "This browser has lost its key. Log in again at /login, and then log out.";
      throw new Error(`${state} ${problem.status === 401 ? lostKey : problem.message}`);
    }
  }
  location.assign("/login");
}

export async function call(method, path, body, headers) {
  try {
    return await sendWithKey(method, path, body, headers);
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

function sendWithKey(method, path, body, headers) {
  const own = {
    "Content-Type": "application/json",
    "X-TTBench-Key": localStorage.getItem(KEY) ?? "",
  };
  return send(path, { method, headers: { ...own, ...headers }, body });
}

async function send(path, request) {
  const response = await fetch(path, request).catch(() => {
    throw new Problem({ detail: "The service cannot be reached. Try again." });
  });
  if (response.ok) return response;
  const ofProxy = { detail: `The service answered ${response.status}.`, status: response.status };
  throw new Problem(await response.json().catch(() => ofProxy));
}

// Logging in with a pasted token, with the code after the # of a link, or through the provider.

import { attempt, beginSignIn, logIn } from "./api.js";

// What this browser keeps while it is away at the provider: oidc.py says why.
const AWAY = "ttbench-sign-in";

const form = document.getElementById("login");
const signIn = document.getElementById("sign-in");

/** The page that the visitor asked for, unless it is on another site. */
function destination() {
  const next = new URLSearchParams(location.search).get("next") ?? "";
  return location.origin + (next.startsWith("/") ? next : "/");
}

function enter(step) {
  attempt(form, async () => {
    await step();
    location.replace(destination());
  });
}

function followLink() {
  const code = location.hash.slice(1);
  // Only a code: a token in a link would stay in the browser's history.
  if (!code.startsWith("once_")) return;
  history.replaceState(null, "", location.pathname + location.search);
  enter(() => logIn(code).catch(unlessLoggedIn));
}

/** A link that is opened a second time still leads in, in the browser that used it. */
async function unlessLoggedIn(problem) {
  if (!(await fetch("/v1/me")).ok) throw problem;
}

async function goToProvider() {
  const { secret, url, home } = await beginSignIn();
  // The provider sends the browser back to that origin, which could not read this one's storage.
  const { origin } = new URL(home);
  if (origin !== location.origin) return location.assign(`${origin}/login${location.search}`);
  localStorage.setItem(AWAY, JSON.stringify({ secret, search: location.search }));
  location.assign(url);
}

function returnFromProvider() {
  const { state = "", code, error } = Object.fromEntries(new URLSearchParams(location.search));
  const { secret, search = "" } = JSON.parse(localStorage.getItem(AWAY) ?? "{}");
  localStorage.removeItem(AWAY);
  history.replaceState(null, "", `/login${search}`);
  enter(async () => {
    if (!secret) throw new Error("This sign-in was not started in this browser. Sign in again.");
    // Only its code is shown, as anyone can write a link with other words in it.
    const why = /^\w{1,40}$/.test(error ?? "") ? ` (${error})` : "";
    if (!code) throw new Error(`The provider did not let you in${why}.`);
    await logIn(secret, "/login/callback", { state, code });
  });
}

signIn?.addEventListener("submit", (event) => {
  event.preventDefault();
  attempt(signIn, goToProvider);
});
form.addEventListener("submit", (event) => {
  event.preventDefault();
  // A whole link may be pasted too, which keeps the page that was asked for.
  enter(() => logIn(form.elements.token.value.split("#").pop()));
});
addEventListener("hashchange", followLink);
if (location.pathname === "/login/callback") returnFromProvider();
else followLink();

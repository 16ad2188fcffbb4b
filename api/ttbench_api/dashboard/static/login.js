// Logging in with a pasted token, or with the code after the # of a link.

import { attempt, logIn } from "./api.js";

const form = document.getElementById("login");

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

form.addEventListener("submit", (event) => {
  event.preventDefault();
  // A whole link may be pasted too, which keeps the page that was asked for.
  enter(() => logIn(form.elements.token.value.split("#").pop()));
});
addEventListener("hashchange", followLink);
followLink();

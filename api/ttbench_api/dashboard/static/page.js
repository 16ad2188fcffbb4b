// What every page behind the login does.

import { attempt, call, logOut } from "./api.js";
import "./filters.js";
import { keepLive } from "./live.js";

const logOutButton = document.getElementById("log-out");
logOutButton?.addEventListener("click", () => attempt(logOutButton, logOut));

// <form data-call="METHOD PATH"> sends its fields to the API as JSON, with the `data-body` of the
// button that was pressed. With `data-opens="PATH"`, it then opens PATH/ID of what the call made.
// With `data-confirm`, it first asks that question.
document.addEventListener("submit", (event) => {
  const form = event.target;
  if (!form.dataset.call) return;
  event.preventDefault();
  if (form.dataset.confirm && !confirm(form.dataset.confirm)) return;
  attempt(form, async () => {
    const [method, path] = form.dataset.call.split(" ");
    const ofButton = JSON.parse(event.submitter?.dataset.body ?? "{}");
    const body = { ...Object.fromEntries(new FormData(form)), ...ofButton };
    const response = await call(method, path, JSON.stringify(body));
    if (form.dataset.opens) location.assign(`${form.dataset.opens}/${(await response.json()).id}`);
    else location.reload();
  });
});

async function drawPlots() {
  if (document.querySelector(".plot")) await (await import("./plots.js")).drawAll();
}

drawPlots();
if (document.querySelector(".drawing")) import("./zoom.js");
if (document.querySelector("[data-follow]")) import("./output.js");
keepLive(drawPlots);

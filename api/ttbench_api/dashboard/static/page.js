// What every page behind the login does.

import { attempt, call } from "./api.js";
import { keepLive } from "./live.js";

document.getElementById("log-out")?.addEventListener("click", ({ target }) =>
  attempt(target, async () => {
    await call("POST", "/logout");
    location.assign("/login");
  }),
);

// <form data-call="METHOD PATH"> sends its fields to the API as JSON.
document.addEventListener("submit", (event) => {
  const form = event.target;
  if (!form.dataset.call) return;
  event.preventDefault();
  attempt(form, async () => {
    const [method, path] = form.dataset.call.split(" ");
    await call(method, path, JSON.stringify(Object.fromEntries(new FormData(form))));
    location.reload();
  });
});

// Empty filters stay out of the URL that people share.
document.querySelector("form.filters")?.addEventListener("formdata", ({ formData }) => {
  for (const name of new Set(formData.keys())) {
    if (!formData.getAll(name).some(Boolean)) formData.delete(name);
  }
});

if (document.querySelector(".plot")) import("./plots.js");
keepLive();

// Adding a webhook. The page is not loaded again, as that would lose the secret.

import { attempt, call } from "./api.js";

const form = document.getElementById("new-webhook");

form.addEventListener("submit", async (event) => {
  event.preventDefault();
  await attempt(form, async () => {
    const fields = new FormData(form);
    if (!fields.has("events")) throw new Error("Choose at least one event.");
    const body = {
      ...Object.fromEntries(fields),
      events: fields.getAll("events"),
      branches: fields.get("branches").split(/[\s,]+/).filter(Boolean),
      only_problems: fields.has("only_problems"),
    };
    const added = await (await call("POST", "/v1/webhooks", JSON.stringify(body))).json();
    const notice = document.getElementById("secret");
    notice.querySelector("code").textContent = added.secret;
    notice.hidden = false;
    form.reset();
    form.ariaBusy = null;
  });
});

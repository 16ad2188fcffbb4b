// Approving the code that `ttbench login` shows.

import { attempt, call } from "./api.js";

const form = document.getElementById("approve");

form.addEventListener("submit", (event) => {
  event.preventDefault();
  attempt(form, async () => {
    const body = JSON.stringify({ code: form.elements.code.value });
    const { host, address } = await (await call("POST", "/v1/login-approvals", body)).json();
    const notice = document.getElementById("approved");
    notice.textContent = `Approved for ${host}, at ${address}. Go back to your terminal.`;
    [notice.hidden, form.hidden] = [false, true];
  });
});

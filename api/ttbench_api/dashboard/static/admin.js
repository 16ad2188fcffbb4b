// Changing users' limits, and inviting someone.

import { attempt, call } from "./api.js";

const isBox = (input) => input.type === "checkbox";

/** Only what was edited, so that saving does not undo what another admin changed meanwhile. */
function edited(form) {
  return [...form.elements].filter(
    (input) =>
      input.name &&
      (isBox(input) ? input.checked !== input.defaultChecked : input.value !== input.defaultValue),
  );
}

function valueOf(input) {
  if (isBox(input)) return input.checked;
  return input.value === "" ? null : input.valueAsNumber;
}

function offerSaving(form) {
  const button = form.querySelector("button");
  button.disabled = !edited(form).length;
  button.className = button.disabled ? "" : "primary";
}

/** The page is not loaded again, as that would lose the edits in other rows. */
async function save(form) {
  const changes = Object.fromEntries(edited(form).map((input) => [input.name, valueOf(input)]));
  const user = await (await call("PATCH", form.dataset.changes, JSON.stringify(changes))).json();
  for (const input of [...form.elements].filter(({ name }) => name)) {
    input[isBox(input) ? "defaultChecked" : "defaultValue"] = user[input.name] ?? "";
  }
  form.reset();
  form.ariaBusy = null;
  offerSaving(form);
}

async function invite(form) {
  const { user, key, value } = Object.fromEntries(new FormData(form));
  const route = `/v1/users/${encodeURIComponent(user.trim())}/identity`;
  await call("PUT", route, JSON.stringify({ [key]: value.trim() }));
  location.reload();
}

document.addEventListener("input", ({ target: { form } }) => {
  if (form?.dataset.changes) offerSaving(form);
});
document.addEventListener("submit", (event) => {
  const form = event.target;
  if (!form.dataset.changes && form.id !== "invite") return;
  event.preventDefault();
  attempt(form, () => (form.dataset.changes ? save : invite)(form));
});

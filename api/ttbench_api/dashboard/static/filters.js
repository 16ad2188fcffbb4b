// The form that puts its fields in the page's address.

const form = document.querySelector("form.filters");

/** 5 or 5% as 0.05. The server says what is wrong with anything else. */
function asFraction(typed) {
  const number = typed.replace(/%\s*$/, "").trim();
  return number && isFinite(number) ? Number((number / 100).toPrecision(12)) : typed;
}

/** The address that people share has fractions, no empty field, and no choice left untouched. */
function tidy({ formData }) {
  for (const { name, value } of form.querySelectorAll("[data-percentage]")) {
    formData.set(name, asFraction(value));
  }
  for (const group of form.querySelectorAll("[data-default]")) {
    const untouched = [...group.elements].every((box) => box.checked === box.defaultChecked);
    if (untouched) formData.delete(group.dataset.default);
  }
  for (const name of new Set(formData.keys())) {
    const values = formData.getAll(name).filter(Boolean);
    formData.delete(name);
    for (const value of values) formData.append(name, value);
  }
}

/** One more field like the button's own. The button moves to it. */
function repeat({ target: button }) {
  const field = button.closest(".field");
  button.remove();
  const copy = field.cloneNode(true);
  copy.append(button);
  field.after(copy);
  Object.assign(copy.querySelector("input"), { value: "", ariaInvalid: null }).focus();
}

form?.addEventListener("formdata", tidy);
for (const button of document.querySelectorAll("[data-repeat]")) {
  button.addEventListener("click", repeat);
}

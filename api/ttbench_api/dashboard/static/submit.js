// The form that submits a suite.

import { Problem, attempt, call } from "./api.js";
import { amend, readPairs, readValue } from "./job.js";

const form = document.getElementById("submission");
const fields = form.elements;
const example = fields.cases.placeholder;

// Of the shipped suite, the file and the typed text, the last that was touched counts.
function useText(text) {
  fields.file.value = "";
  fields.cases.placeholder = example;
  if (text !== undefined) fields.cases.value = text;
}

function useSuite() {
  useText(fields.suite.selectedOptions[0].dataset.text);
}

function useFile() {
  const [file] = fields.file.files;
  fields.suite.value = fields.cases.value = "";
  fields.cases.placeholder = file ? `${file.name} will be sent.` : example;
}

function changes() {
  const { target, options, labels, priority } = fields;
  const given = {
    target: target.value ? { device: target.value } : null,
    options: readPairs(options.value, "options", readValue),
    labels: readPairs(labels.value, "labels", String),
    priority: priority.value ? Number(priority.value) : null,
  };
  return Object.entries(given).filter(([, value]) => value !== null);
}

async function submit() {
  const source = fields.file.files[0] ?? new Blob([fields.cases.value]);
  if (!source.size) {
    throw new Problem({ detail: "Paste a suite, or choose a file or a shipped suite." });
  }
  const wanted = changes();
  const body = wanted.length ? amend(await source.text(), wanted) : source;
  const job = await (await call("POST", "/v1/jobs", body)).json();
  location.assign(`/jobs/${job.id}`);
}

/** A field of the form that was left empty cannot be at fault: the JSON is. */
function blame(problem) {
  const named = fields[problem.field?.split(/[.[]/)[0]];
  const field = named?.value ? named : fields.cases;
  field.ariaInvalid = "true";
  field.focus();
  throw problem;
}

fields.suite.addEventListener("change", useSuite);
fields.file.addEventListener("change", useFile);
fields.cases.addEventListener("input", () => useText());
form.addEventListener("submit", (event) => {
  event.preventDefault();
  for (const field of fields) field.ariaInvalid = null;
  attempt(form, () => submit().catch(blame));
});
if (fields.suite.value && !fields.cases.value) useSuite();

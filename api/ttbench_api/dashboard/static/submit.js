// The form that submits a suite.

import { Problem, attempt, call } from "./api.js";
import { amend, readPairs, readValue } from "./job.js";

const form = document.getElementById("submission");
const fields = form.elements;
const fileNotice = document.getElementById("file-notice"); // shown while the job is in a file
const PENDING = "ttbench-submission"; // the idempotency key of a submission with no answer yet

// The job is in the text, which a shipped suite fills in, or in a file: the last touched counts.

function useText() {
  fields.file.value = "";
  fileNotice.hidden = true;
}

function useSuite() {
  const { suite, cases } = fields;
  const shipped = [...suite.options].some((option) => option.dataset.text === cases.value.trim());
  if (shipped || confirm(`Replace the text that you typed with ${suite.value}?`)) {
    cases.value = suite.selectedOptions[0].dataset.text;
    useText();
  } else {
    suite.value = "";
  }
}

function useFile() {
  const [file] = fields.file.files;
  if (!file) return useText();
  fields.suite.value = "";
  fileNotice.textContent = `${file.name} will be sent. To send the text below instead, edit it.`;
  fileNotice.hidden = false;
}

async function readSource() {
  if (!fileNotice.hidden) return readFile(fields.file.files[0]);
  if (fields.cases.value.trim()) return new TextEncoder().encode(fields.cases.value);
  const detail = "Paste a suite, or choose a file or a shipped suite.";
  throw new Problem({ detail, field: "cases" });
}

async function readFile(file) {
  if (!file) throw new Problem({ detail: "Choose the file again.", field: "file" });
  const limit = Number(fields.file.dataset.maxBytes);
  if (file.size > limit) {
    const detail = `${file.name} is over ${limit / 2 ** 20} MiB, the most that a job may have.`;
    throw new Problem({ detail, field: "file" });
  }
  // A browser may read a file only as it was when it was chosen.
  return file.arrayBuffer().catch(() => {
    fields.file.value = "";
    const detail = `${file.name} has changed or moved since you chose it. Choose it again.`;
    throw new Problem({ detail, field: "file" });
  });
}

function readChanges() {
  const { target, options, labels, priority } = fields;
  const given = {
    target: target.value ? { device: target.value } : null,
    options: readPairs(options.value, "options", readValue),
    labels: readPairs(labels.value, "labels", String),
    priority: priority.value ? Number(priority.value) : null,
  };
  return Object.fromEntries(Object.entries(given).filter(([, value]) => value !== null));
}

async function readBody() {
  const [source, changes] = [await readSource(), readChanges()];
  const body = Object.keys(changes).length ? amend(source, changes) : source;
  if (body) return body;
  // The service says where the fault is, which a browser's own parser often does not.
  await call("POST", "/v1/check", source);
  const detail = "The fields below apply only to plain JSON in UTF-8. Save it so, or clear them.";
  throw new Problem({ detail, field: "file" });
}

/** Every try has the same key until one is answered, so a lost reply makes no second job. */
async function send(body) {
  const key = (sessionStorage[PENDING] ??= crypto.getRandomValues(new Uint32Array(4)).join("-"));
  try {
    const job = await (await call("POST", "/v1/jobs", body, { "Idempotency-Key": key })).json();
    sessionStorage.removeItem(PENDING);
    return job;
  } catch (problem) {
    if (problem.field !== "Idempotency-Key") throw problem;
    sessionStorage.removeItem(PENDING);
    const [job] = problem.message.match(/job \d+/) ?? ["a job"];
    throw new Error(`Your last submission did arrive, as ${job}. Submit again to add this one.`);
  }
}

async function submit() {
  const job = await send(await readBody());
  location.assign(`/jobs/${job.id}`);
}

/** Mark the field at fault, if the input is. One that was left empty cannot be: the JSON is. */
function blame(problem) {
  if (problem.status ? problem.status === 422 : problem.field) {
    const named = fields[problem.field?.split(/[.[]/)[0]];
    const source = fileNotice.hidden ? fields.cases : fields.file;
    const field = named?.value && named !== fields.cases ? named : source;
    field.ariaInvalid = "true";
    if (field === fields.cases) selectLine(problem.message.match(/JSON.*line (\d+)/)?.[1]);
    field.focus();
  }
  throw problem;
}

function selectLine(number) {
  const { cases } = fields;
  const lines = cases.value.split("\n");
  if (!(number <= lines.length)) return;
  const end = lines.slice(0, number).join("\n").length;
  cases.setSelectionRange(end - lines[number - 1].length, end);
  cases.scrollTop = (cases.scrollHeight * number) / lines.length - cases.clientHeight / 2;
}

fields.suite.addEventListener("change", useSuite);
fields.file.addEventListener("change", useFile);
fields.cases.addEventListener("input", () => {
  fields.suite.value = "";
  useText();
});
form.addEventListener("submit", (event) => {
  event.preventDefault();
  for (const field of fields) field.ariaInvalid = null;
  attempt(form, () => submit().catch(blame));
});
if (fields.suite.value && !fields.cases.value) useSuite();
addEventListener("pageshow", useFile); // going back restores a chosen file

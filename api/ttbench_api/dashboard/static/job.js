// Folding the form's fields into a job's JSON.

import { Problem } from "./api.js";

const isObject = (value) => value instanceof Object && !Array.isArray(value);

/** Lines of KEY=VALUE as an object, or null if there are none. */
export function readPairs(text, field, read) {
  const lines = text.split("\n").filter((line) => line.trim());
  const pairs = lines.map((line) => {
    const [, key, value] = line.match(/^([^=]+)=(.*)$/s) ?? [];
    if (!key) throw new Problem({ detail: `${field}: write "${line}" as KEY=VALUE`, field });
    return [key.trim(), read(value.trim())];
  });
  return pairs.length ? Object.fromEntries(pairs) : null;
}

/** 4 and true as JSON has them; anything else, such as 1/32, as text. */
export function readValue(text) {
  try {
    return JSON.parse(text);
  } catch {
    return text;
  }
}

/** The job with these keys set, where objects are merged. Null unless it is JSON in UTF-8. */
export function amend(bytes, changes) {
  let job;
  try {
    job = asJob(JSON.parse(new TextDecoder("utf-8", { fatal: true }).decode(bytes), keepDigits));
  } catch {
    return null;
  }
  // A chosen device replaces every other way to select one. A runtime selects a build on it, and
  // `chips` adds its neighbours.
  if (changes.target) job.target = { runtime: job.target?.runtime, chips: job.target?.chips };
  for (const [key, value] of Object.entries(changes)) {
    job[key] = isObject(value) && isObject(job[key]) ? { ...job[key], ...value } : value;
  }
  return JSON.stringify(job);
}

/** As the API reads a body: a bare suite, or one bare case, becomes `cases`. */
function asJob(data) {
  if (!isObject(data)) return { cases: data };
  const bareCase = !("cases" in data) && Object.keys(data).some((key) => /^pattern/i.test(key));
  return bareCase ? { cases: [data] } : data;
}

/** JavaScript would round a whole number past 2^53. */
function keepDigits(_key, value, context) {
  return typeof value === "number" && Math.abs(value) > Number.MAX_SAFE_INTEGER
    ? JSON.rawJSON(context.source)
    : value;
}

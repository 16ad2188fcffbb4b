// Folding the form's fields into a job's JSON.

import { Problem } from "./api.js";

const isObject = (value) => value?.constructor === Object;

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

/** The job with these keys set, where objects are merged. A bare suite or case becomes `cases`. */
export function amend(text, changes) {
  const data = parse(text);
  const bareCase = isObject(data) && !data.cases && Object.keys(data).some((key) => /^pattern/i.test(key));
  const job = bareCase ? { cases: [data] } : isObject(data) ? data : { cases: data };
  for (const [key, value] of changes) {
    job[key] = isObject(value) && isObject(job[key]) ? { ...job[key], ...value } : value;
  }
  return JSON.stringify(job);
}

function parse(text) {
  try {
    return JSON.parse(text, keepDigits);
  } catch (error) {
    throw new Problem({ detail: `not valid JSON in UTF-8: ${error.message}` });
  }
}

/** JavaScript would round a whole number past 2^53. */
function keepDigits(_key, value, context) {
  return typeof value === "number" && Math.abs(value) > Number.MAX_SAFE_INTEGER
    ? JSON.rawJSON(context.source)
    : value;
}

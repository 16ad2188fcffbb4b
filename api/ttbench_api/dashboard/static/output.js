// Appends a running job's output to its log, and keeps only the end of it.

import { goToLogin } from "./api.js";

const WAIT_S = 15;
const PAUSE_MS = 250;
const RETRY_MS = 2000;
const PATIENCE_MS = 60_000;
const KEPT_CHARACTERS = 50_000;
const KEPT_WHILE_READING = 250_000;
const NEAR_END_PX = 8;
const REORDERING = /[\u202a-\u202e\u2066-\u2069]/g; // as `ttbench.text.in_order` has them

const box = document.querySelector("[data-follow]");
const log = box.querySelector("pre");

const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
const inOrder = (text) => text.replace(REORDERING, (found) => `\\u${found.charCodeAt(0).toString(16)}`);

async function follow() {
  let after = box.dataset.after;
  for (;;) {
    await pause(PAUSE_MS);
    if (document.hidden) continue; // a browser has only six connections for all of a host's tabs
    const reply = await read(after).catch(() => pause(RETRY_MS)); // live.js tells of an outage
    if (reply?.items.length) {
      show(reply.items);
      after = reply.items.at(-1).id;
    } else if (reply?.job.finished_at) {
      return;
    }
  }
}

async function read(after) {
  const address = `${box.dataset.follow}?after=${after}&wait=${WAIT_S}`;
  const response = await fetch(address, { signal: AbortSignal.timeout(PATIENCE_MS) });
  if (response.status === 401) goToLogin();
  if (!response.ok) throw new Error(response.statusText);
  return response.json();
}

/** The box is reversed, so `scrollTop` is 0 at its end, and negative above that. */
function show(pieces) {
  box.hidden = false;
  document.getElementById("log-empty")?.remove();
  const { scrollTop, scrollHeight } = box;
  const selection = getSelection();
  const selecting = !selection.isCollapsed && log.contains(selection.anchorNode);
  const reading = selecting || scrollTop < -NEAR_END_PX;
  const limit = reading ? KEPT_WHILE_READING : KEPT_CHARACTERS;
  const added = pieces.map(append);
  if (reading) {
    keepEnd(added, limit); // before the browser lays them out
    box.scrollTop = scrollTop - (box.scrollHeight - scrollHeight);
  }
  keepEnd([...log.children], limit);
  if (!reading) box.scrollTop = 0;
}

function append({ stream, text }) {
  const span = document.createElement("span");
  span.className = stream ?? "noted";
  span.textContent = inOrder(text);
  return log.appendChild(span);
}

function keepEnd(spans, characters) {
  for (const span of spans.toReversed()) {
    const excess = span.textContent.length - characters;
    if (excess > 0) {
      document.getElementById("log-cut").hidden = false;
      if (characters) span.textContent = span.textContent.slice(excess);
      else span.remove();
    }
    characters = Math.max(-excess, 0);
  }
}

follow();

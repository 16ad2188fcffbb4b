// Keeps each element that has `data-live` and an id current, by asking for the page again.

import { goToLogin } from "./api.js";

const PAUSE_MS = 1500;
const PATIENCE_MS = 30_000;
const FOCUSABLE = "a, button, input, [tabindex]";
const SCROLLING = ".scroll, .code";

const liveRegions = () => [...document.querySelectorAll("[data-live]")];

export async function keepLive(afterRefresh) {
  const notice = document.getElementById("stale");
  while (liveRegions().length) {
    await new Promise((resolve) => setTimeout(resolve, PAUSE_MS));
    if (document.hidden) continue;
    try {
      await refresh();
      notice.hidden = true;
      afterRefresh();
    } catch {
      notice.textContent = "The service is not answering, so this page may be out of date.";
      notice.hidden = false;
    }
  }
}

async function refresh() {
  const response = await fetch(location.href, { signal: AbortSignal.timeout(PATIENCE_MS) });
  if (response.redirected) return goToLogin();
  if (!response.ok) throw new Error(response.statusText);
  const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
  for (const region of liveRegions()) {
    const replacement = fresh.getElementById(region.id);
    if (region.querySelector(".plot") && replacement.querySelector(".plot")) {
      passFigure(region, replacement);
    } else if (!replacement.isEqualNode(region) && !inUse(region)) {
      replace(region, replacement);
    }
  }
}

/** A plot stays in the page, with its zoom, and is only given the new figure and caption. */
function passFigure(region, replacement) {
  const [plot, fresh] = [region, replacement].map((root) => root.querySelector(".plot"));
  plot.dataset.figure = fresh.dataset.figure;
  plot.ariaLabel = fresh.ariaLabel;
  const [caption, next] = [region, replacement].map((root) => root.querySelector("figcaption span"));
  if (!caption.isEqualNode(next)) caption.replaceWith(next);
  region.toggleAttribute("data-live", replacement.hasAttribute("data-live"));
}

/** Someone is selecting text in it, or has typed some. */
function inUse(region) {
  const selection = getSelection();
  const selected = !selection.isCollapsed && region.contains(selection.anchorNode);
  return selected || [...region.querySelectorAll("input")].some((input) => input.value);
}

/** Keeps the keyboard's focus, and how far tables and commands are scrolled. */
function replace(region, replacement) {
  const all = (root, selector) => [...root.querySelectorAll(selector)];
  const focused = all(region, FOCUSABLE).indexOf(document.activeElement);
  const scrolled = all(region, SCROLLING).map((box) => [box.scrollLeft, box.scrollTop]);
  region.replaceWith(replacement);
  all(replacement, FOCUSABLE)[focused]?.focus({ preventScroll: true });
  all(replacement, SCROLLING).forEach((box, index) => box.scrollTo(...(scrolled[index] ?? [0, 0])));
}

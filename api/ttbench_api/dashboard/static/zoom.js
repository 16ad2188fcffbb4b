// Zooming and moving the drawing of a topology.

const frame = document.querySelector(".drawing");
const picture = frame.querySelector("svg");
const { width, height } = picture.viewBox.baseVal;
const STEP = 1.4;
const LEAST_READABLE = 0.8;
const LARGEST = 4;

const shown = () => picture.getBoundingClientRect().width / width;
const whole = () => {
  const room = parseFloat(getComputedStyle(frame).maxHeight);
  return Math.min(1, frame.offsetWidth / width, room / height);
};

/** What lies at this point of the frame stays there. */
function zoomTo(scale, x = frame.clientWidth / 2, y = frame.clientHeight / 2) {
  const factor = Math.min(Math.max(scale, whole()), LARGEST) / shown();
  const [left, top] = [(frame.scrollLeft + x) * factor - x, (frame.scrollTop + y) * factor - y];
  picture.style.width = `${Math.floor(width * shown() * factor)}px`;
  frame.scrollTo(left, top);
}

const scales = { in: () => shown() * STEP, out: () => shown() / STEP, fit: whole };
for (const button of document.querySelectorAll("[data-zoom]")) {
  button.addEventListener("click", () => zoomTo(scales[button.dataset.zoom]()));
}

// A pinch on a touchpad arrives as the wheel with Ctrl.
frame.addEventListener("wheel", (event) => {
  if (!event.ctrlKey) return;
  event.preventDefault();
  const { left, top } = frame.getBoundingClientRect();
  zoomTo(shown() * STEP ** (-event.deltaY / 100), event.clientX - left, event.clientY - top);
});

picture.addEventListener("mousemove", (event) => {
  if (event.buttons === 1) frame.scrollBy(-event.movementX, -event.movementY);
});

zoomTo(Math.max(whole(), LEAST_READABLE), 0, 0);

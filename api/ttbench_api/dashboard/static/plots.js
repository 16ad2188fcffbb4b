// Draws the figures that the server describes in `data-figure`.

import "./plotly/plotly.min.js";

const HEIGHT = 380; // without the legend
const PAPER_WIDTH = 800;
const FONT = "system-ui, sans-serif";
const PAPER_FONT = "Helvetica, Arial, sans-serif";
const ON_PAPER = { ink: "#1b2330", line: "#e0e4ea", surface: "#ffffff" };
const CONFIG = { displayModeBar: false, responsive: true, showTips: false };
// Rough sizes, in pixels.
const LETTER = 7;
const SWATCH = 50;
const LEGEND_ROW = 20;
const DATE_TICK = 130;

function onScreen() {
  const style = getComputedStyle(document.documentElement);
  const colour = (name) => [name, style.getPropertyValue(`--${name}`)];
  return Object.fromEntries(Object.keys(ON_PAPER).map(colour));
}

/** Plotly cuts off a text that is too wide, so break it at spaces. */
function wrapped(text, width) {
  const letters = Math.max(Math.floor(width / LETTER), 20);
  return text.match(new RegExp(`\\S.{0,${letters - 1}}(?=\\s|$)|\\S+`, "g")) ?? [];
}

/** The figure in these colours, with ticks and a legend that suit this width. */
function fitted({ data, layout }, width, { ink, line, surface }) {
  const names = data.map(({ name }) => wrapped(name, width - SWATCH));
  const listed = names.filter((_, index) => data[index].showlegend !== false);
  const widest = SWATCH + LETTER * Math.max(0, ...listed.flat().map((text) => text.length));
  const legendRows = Math.ceil(listed.flat().length / Math.max(Math.floor(width / widest), 1));
  const axis = { gridcolor: line, linecolor: line, zeroline: false, automargin: true };
  const dates = layout.xaxis.labelalias && { nticks: Math.max(Math.floor(width / DATE_TICK), 2) };
  return {
    data: data.map((trace, index) => ({ ...trace, name: names[index].join(" <br>") })),
    layout: {
      ...layout,
      height: (layout.height ?? HEIGHT) + LEGEND_ROW * legendRows,
      xaxis: { ...axis, showline: true, ...dates, ...layout.xaxis },
      yaxis: { ...axis, ticklabelstandoff: 6, ...layout.yaxis },
      margin: { l: 16, r: 28, t: 36, b: 16 },
      font: { family: FONT, size: 12, color: ink },
      paper_bgcolor: surface,
      plot_bgcolor: surface,
      hovermode: "closest",
      hoverlabel: { align: "left", bgcolor: surface, bordercolor: line, font: { color: ink } },
      showlegend: true,
      legend: {
        orientation: "h",
        x: 0,
        y: 0,
        xref: "container",
        yref: "container",
        yanchor: "bottom",
        maxheight: 0.8,
        traceorder: "normal",
      },
    },
  };
}

/** The rules and labels of changes go by their line's name, and are hidden with it. */
function visibleMarks(plot) {
  const hidden = plot.data.filter(isHidden).map((trace) => trace.legendgroup ?? null);
  const mark = (each) => ({ ...each, visible: !hidden.includes(each.name) });
  const { shapes = [], annotations = [] } = JSON.parse(plot.dataset.figure).layout;
  return { shapes: shapes.map(mark), annotations: annotations.map(mark) };
}

const isHidden = (trace) => trace.visible === "legendonly";

/** What is shown now, as it is zoomed, but light, titled, and of one width in any window. */
function download(plot, filename) {
  const { title, subtitle, data, layout } = JSON.parse(plot.dataset.figure);
  for (const axis of ["xaxis", "yaxis"]) layout[axis].range = [...plot.layout[axis].range];
  const shown = data.filter((_, index) => !isHidden(plot.data[index]));
  const figure = { data: shown, layout: { ...layout, ...visibleMarks(plot) } };
  const paper = fitted(figure, PAPER_WIDTH, ON_PAPER);
  const heading = [...wrapped(title, 0.85 * PAPER_WIDTH), ...wrapped(subtitle, 0.85 * PAPER_WIDTH)];
  const room = LEGEND_ROW * heading.length + 12;
  paper.layout.font.family = PAPER_FONT;
  paper.layout.margin.t += room;
  const height = paper.layout.height + room;
  const top = { yref: "container", y: 1 - 24 / height, yanchor: "top" };
  paper.layout.title = { text: heading.join(" <br>"), font: { size: 14 }, ...top };
  Plotly.downloadImage(paper, { format: "svg", filename, width: PAPER_WIDTH, height });
}

function draw(plot) {
  const { data, layout } = fitted(JSON.parse(plot.dataset.figure), plot.clientWidth, onScreen());
  plot.style.height = `${layout.height}px`;
  return Plotly.react(plot, data, layout, CONFIG);
}

function openJob(jobId) {
  if (jobId) location.assign(`/jobs/${jobId}`);
}

/** Arrow keys go through the points, line by line, and Enter opens a point's job. */
function followKeys(plot) {
  let at = -1;
  plot.addEventListener("keydown", (event) => {
    if (event.altKey || event.ctrlKey || event.metaKey) return;
    const points = plot.data.flatMap((trace, curveNumber) =>
      (isHidden(trace) ? [] : (trace.hovertext ?? [])).flatMap((text, pointNumber) =>
        text ? [{ curveNumber, pointNumber, jobId: trace.customdata?.[pointNumber] }] : [],
      ),
    );
    if (event.key === "Enter") return openJob(points[at]?.jobId);
    const last = points.length - 1;
    const next = { ArrowLeft: at - 1, ArrowRight: at + 1, Home: 0, End: last }[event.key];
    if (next === undefined || last < 0) return;
    event.preventDefault();
    at = Math.min(Math.max(next, 0), last);
    const { curveNumber, pointNumber } = points[at];
    const axes = `x${plot.data[curveNumber].yaxis ?? "y"}`;
    Plotly.Fx.hover(plot, [{ curveNumber, pointNumber }], axes);
  });
  plot.addEventListener("blur", () => Plotly.Fx.unhover(plot));
}

async function start(plot) {
  await draw(plot);
  plot.on("plotly_click", ({ points: [{ customdata: jobId }] }) => {
    // On a touch screen a tap only shows the point's figures.
    if (matchMedia("(hover: hover)").matches) openJob(jobId);
  });
  // A key to the chips' symbols has no points to hide.
  for (const click of ["plotly_legendclick", "plotly_legenddoubleclick"]) {
    plot.on(click, ({ curveNumber }) => plot.data[curveNumber].legendgroup !== "key");
  }
  plot.on("plotly_restyle", () => Plotly.relayout(plot, visibleMarks(plot)));
  followKeys(plot);
  const button = plot.closest("figure").querySelector("[data-download]");
  button.addEventListener("click", () => download(plot, button.dataset.download));
  button.disabled = false;
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => draw(plot));
}

const drawn = new WeakMap();

/** Draw the plots that are new to the page, and those whose figure has changed. */
export async function drawAll() {
  for (const plot of document.querySelectorAll(".plot")) {
    const before = drawn.get(plot);
    drawn.set(plot, plot.dataset.figure);
    if (before !== plot.dataset.figure) await (before ? draw : start)(plot);
  }
}

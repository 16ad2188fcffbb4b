// Draws the figures that the server describes in `data-figure`.

import "./plotly/plotly.min.js";

const HEIGHT = 400;
const FONT = "system-ui, sans-serif";
const ON_PAPER = { ink: "#1b2330", line: "#e0e4ea", surface: "#ffffff" };
const CONFIG = { displayModeBar: false, responsive: true, showTips: false };

function onScreen() {
  const style = getComputedStyle(document.documentElement);
  const colour = (name) => [name, style.getPropertyValue(`--${name}`)];
  return Object.fromEntries(Object.keys(ON_PAPER).map(colour));
}

function themed(layout, { ink, line, surface }) {
  const axis = { gridcolor: line, linecolor: line, zeroline: false, automargin: true };
  return {
    height: HEIGHT,
    ...layout,
    xaxis: { ...axis, showline: true, ...layout.xaxis },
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
    },
  };
}

/** As it is zoomed now, but light, titled, and of one width whatever the window's. */
function download(plot, filename) {
  const { title, layout } = JSON.parse(plot.dataset.figure);
  for (const axis of ["xaxis", "yaxis"]) layout[axis].range = [...plot.layout[axis].range];
  const paper = themed(layout, ON_PAPER);
  paper.title = { text: title, font: { size: 14 } };
  paper.margin.t += 36;
  const size = { width: 1000, height: paper.height + 36 };
  Plotly.downloadImage({ data: plot.data, layout: paper }, { format: "svg", filename, ...size });
}

function draw(plot) {
  const { data, layout } = JSON.parse(plot.dataset.figure);
  plot.style.height = `${layout.height ?? HEIGHT}px`;
  return Plotly.react(plot, data, themed(layout, onScreen()), CONFIG);
}

for (const plot of document.querySelectorAll(".plot")) {
  await draw(plot);
  plot.on("plotly_click", ({ points: [{ customdata: jobId }] }) => {
    // On a touch screen a tap only shows the point's figures.
    if (jobId && matchMedia("(hover: hover)").matches) location.assign(`/jobs/${jobId}`);
  });
  const button = plot.closest("figure").querySelector("[data-download]");
  button.addEventListener("click", () => download(plot, button.dataset.download));
  button.disabled = false;
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => draw(plot));
}

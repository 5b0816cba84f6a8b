// Draws the charts, with the selected model highlighted.
"use strict";
const PAPER_WIDTH = 680; // An A4 page within its margins, in CSS pixels.
const MIN_AXIS_SPACING = 160; // With fewer CSS pixels for each parallel axis, its title is wrapped.
const TEXT_COLOR = "#1c2430";
const MUTED_COLOR = "#5d6877";
const MARKER_SYMBOLS = { incumbent: "diamond", reference: "square" };

const getElement = (id) => document.getElementById(id);
const plotData = JSON.parse(getElement("data").textContent);
const familyColors = new Map([...plotData.colors, ["incumbent", TEXT_COLOR], ["reference", "#98a1ad"]]);
const savedModels = plotData.entries.filter((entry) => !["incumbent", "reference"].includes(entry.id));
const hasTestRows = "test" in savedModels[0];
let selectedModelId = plotData.initialModelId;
let activeLimits = plotData.limits;
let isPrinting = false;

const findEntry = (id) => plotData.entries.find((entry) => entry.id === id);
const getChartWidth = (chartId) => (isPrinting ? PAPER_WIDTH : getElement(chartId).clientWidth);

// Plotly interprets tags in labels, so the user's names must be escaped.
function escapeHtml(text) {
  return text.replace(/&/g, "&amp;").replace(/</g, "&lt;").replace(/>/g, "&gt;");
}

function formatValue(value) {
  if (value == null) return "undefined";
  return Number(value.toPrecision(4)).toLocaleString("en", { maximumFractionDigits: 4 });
}

function formatAxisTitle(metric) {
  const title = escapeHtml(plotData.titles[metric]);
  const direction = plotData.directions[metric];
  return direction ? `${title} (${direction})` : title;
}

function createAxis(title) {
  return { title: { text: title, standoff: 10 }, gridcolor: "#edf0f4", zeroline: false, automargin: true };
}

function drawChart(chartId, traces, layout) {
  const defaultLayout = {
    font: { family: getComputedStyle(document.body).fontFamily, size: 12.5, color: "#3b4554" },
    width: getChartWidth(chartId),
    height: getElement(chartId).clientHeight,
    margin: { l: 50, r: 12, t: 24, b: 45 },
    hovermode: "closest",
    dragmode: false, // With no drag mode, a swipe scrolls the page. Zooming is a button, and only for a mouse.
    uirevision: getElement("gap").value,
  };
  const config = {
    displaylogo: false,
    modeBarButtons: [["toImage", "zoom2d", "pan2d", "resetScale2d"]],
    displayModeBar: chartId === "scatter" && matchMedia("(pointer: fine) and (min-width: 641px)").matches,
  };
  Plotly.react(chartId, traces, { ...defaultLayout, ...layout }, config);
}

function getCoordinates(entries, splitName, xMetric) {
  return {
    x: entries.map((entry) => entry[splitName][xMetric] ?? null),
    y: entries.map((entry) => entry[splitName][plotData.primary] ?? null),
  };
}

// Returns the scatter traces of the models of `family`: their markers, and lines from validation to test values.
function createFamilyTraces(family, color, xMetric) {
  const entries = plotData.entries.filter((entry) => entry.family === family);
  if (!entries.length) return [];
  const symbol = MARKER_SYMBOLS[family] ?? "circle";
  const name = family === "reference" ? "same answer for all" : escapeHtml(family);
  // The constant reference lies far below the front, and would compress the axis.
  const isHidden = family === "reference" && savedModels.length > 1;
  const legendOptions = { name, legendgroup: name, visible: isHidden ? "legendonly" : true };

  const traces = [];
  if (hasTestRows) {
    const listSegments = (metric) => entries.flatMap((entry) => [entry.val[metric], entry.test[metric], null]);
    traces.push({
      ...legendOptions,
      x: listSegments(xMetric),
      y: listSegments(plotData.primary),
      mode: "lines",
      line: { color, width: 1 },
      opacity: 0.4,
      hoverinfo: "skip",
      showlegend: false,
    });
  }
  for (const splitName of hasTestRows ? ["test", "val"] : ["val"]) {
    const isValidation = splitName === "val";
    let size = isValidation ? 10 : 7;
    if (symbol !== "circle") size += 3;
    const heading = `<b>%{customdata}</b>, ${isValidation ? "validation" : "test"}`;
    traces.push({
      ...legendOptions,
      ...getCoordinates(entries, splitName, xMetric),
      mode: "markers",
      marker: { color, size, symbol: isValidation ? symbol : `${symbol}-open` },
      showlegend: isValidation,
      customdata: entries.map((entry) => entry.id),
      hovertemplate: `${heading}<br>${plotData.primary} %{y:.4f}<br>${xMetric} %{x:.4f}<extra></extra>`,
    });
  }
  return traces;
}

function createErrorBars(entry, metric) {
  if (!entry.intervals[metric]) return undefined;
  const [low, high] = entry.intervals[metric];
  const value = entry.test[metric];
  return { array: [high - value], arrayminus: [value - low], color: MUTED_COLOR, thickness: 1, width: 4 };
}

// Returns the scatter traces that highlight `entry`: its test intervals, and a ring around its validation values.
function createHighlightTraces(entry, xMetric) {
  const options = { mode: "markers", hoverinfo: "skip", showlegend: false };
  const traces = [];
  if (hasTestRows) {
    traces.push({
      ...options,
      ...getCoordinates([entry], "test", xMetric),
      marker: { size: 3, color: MUTED_COLOR },
      error_x: createErrorBars(entry, xMetric),
      error_y: createErrorBars(entry, plotData.primary),
    });
  }
  traces.push({
    ...options,
    ...getCoordinates([entry], "val", xMetric),
    marker: { size: 18, symbol: "circle-open", color: TEXT_COLOR, line: { width: 2 } },
  });
  return traces;
}

function createLimitLine(bound) {
  const line = { dash: "dash", width: 1, color: "#d55e00" };
  return { type: "line", x0: bound, x1: bound, yref: "paper", y0: 0, y1: 1, line, label: { text: "limit" } };
}

function drawScatter() {
  const xMetric = getElement("gap").value;
  const entry = findEntry(selectedModelId);
  const familyTraces = [...familyColors].flatMap(([family, color]) => createFamilyTraces(family, color, xMetric));
  const annotation = {
    x: entry.val[xMetric],
    y: entry.val[plotData.primary],
    text: `<b>${entry.id}</b>`,
    ax: 28,
    ay: 28,
    standoff: 9,
    arrowhead: 0,
    arrowwidth: 1,
    bgcolor: "#fff",
  };
  drawChart("scatter", [...familyTraces, ...createHighlightTraces(entry, xMetric)], {
    xaxis: createAxis(formatAxisTitle(xMetric)),
    yaxis: createAxis(formatAxisTitle(plotData.primary)),
    legend: { orientation: "h", y: 1.02, yanchor: "bottom" },
    annotations: annotation.x == null ? [] : [annotation],
    shapes: xMetric in activeLimits ? [createLimitLine(activeLimits[xMetric])] : [],
  });
}

// Returns the worst and the best validation value of `metric` among `entries`.
function computeRange(entries, metric) {
  const values = entries.map((entry) => entry.val[metric]).filter((value) => value != null);
  const min = Math.min(...values);
  const max = Math.max(...values);
  return plotData.maximizedMetrics.includes(metric) ? [min, max] : [max, min];
}

function normalizeValue(value, [worst, best]) {
  if (value == null) return null;
  return best === worst ? 0.5 : (value - worst) / (best - worst);
}

// Drawn as plain lines, because Plotly's own parallel coordinates need WebGL and cannot be clicked.
function drawParallelCoordinates() {
  const { objectives } = plotData;
  const isSelected = (entry) => entry.id === selectedModelId;
  const entries = plotData.entries.filter((entry) => entry.id !== "reference");
  entries.sort((a, b) => isSelected(a) - isSelected(b)); // The selected model is drawn last, on top.
  const ranges = objectives.map((metric) => computeRange(entries, metric));
  const traces = entries.map((entry) => ({
    y: objectives.map((metric, index) => normalizeValue(entry.val[metric], ranges[index])),
    text: objectives.map((metric) => `<b>${entry.id}</b><br>${metric} ${formatValue(entry.val[metric])}`),
    customdata: objectives.map(() => entry.id),
    hoverinfo: "text",
    mode: "lines+markers",
    marker: { size: 5 },
    line: { color: familyColors.get(entry.family), width: isSelected(entry) ? 4 : 1.2 },
    opacity: isSelected(entry) ? 1 : 0.45,
  }));
  const annotations = ranges.flatMap(([worst, best], x) => [
    { x, y: 0, text: formatValue(worst), showarrow: false, yshift: -13, bgcolor: "#fff" },
    { x, y: 1, text: formatValue(best), showarrow: false, yshift: 13, bgcolor: "#fff" },
  ]);
  const wordSeparator = getChartWidth("parallel") < MIN_AXIS_SPACING * objectives.length ? "<br>" : " ";
  const ticktext = objectives.map((metric) => escapeHtml(plotData.titles[metric]).replaceAll(" ", wordSeparator));
  drawChart("parallel", traces, {
    showlegend: false,
    xaxis: { ...createAxis(""), gridcolor: "#aab2bd", tickvals: [...objectives.keys()], ticktext, fixedrange: true },
    yaxis: { visible: false, range: [-0.14, 1.14], fixedrange: true },
    annotations,
    margin: { l: 30, r: 30, t: 6, b: 30 },
  });
}

function drawProgress() {
  const trace = {
    x: plotData.progress.map((point) => point.seconds),
    y: plotData.progress.map((point) => point.hypervolume),
    customdata: plotData.progress.map((point) => point.generation),
    hovertemplate: "generation %{customdata}<br>%{y:.5f} at %{x:.1f} s<extra></extra>",
    mode: "lines+markers",
    line: { shape: "hv", color: "#0072b2" },
  };
  const maxHypervolume = trace.y.reduce((a, b) => Math.max(a, b), 0);
  drawChart("progress", [trace], {
    xaxis: { ...createAxis("Seconds"), rangemode: "tozero" },
    // The axis starts at zero, so that a small gain looks small.
    yaxis: { ...createAxis("Hypervolume"), range: [0, 1.1 * maxHypervolume || 1] },
  });
}

function drawModelCharts() {
  drawScatter();
  if (getElement("parallel")) drawParallelCoordinates();
}

function drawAllCharts() {
  drawModelCharts();
  drawProgress();
}

getElement("gap").addEventListener("change", drawScatter);
// A chart keeps the width that it was drawn at, so it is drawn again after a resize and for printing.
addEventListener("resize", () => {
  if (getElement("scatter").layout.width !== getChartWidth("scatter")) drawAllCharts();
});
for (const type of ["beforeprint", "afterprint"]) {
  addEventListener(type, () => {
    isPrinting = type === "beforeprint";
    drawAllCharts();
  });
}

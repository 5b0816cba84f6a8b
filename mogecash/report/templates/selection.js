// Tracks the selected model. The URL fragment is its only source, so that Back, Forward and a reload all agree.
const isModelId = (id) => findEntry(id) !== undefined;

function showSelectedModel() {
  const fragment = location.hash.slice(1);
  selectedModelId = isModelId(fragment) ? fragment : plotData.initialModelId;
  getElement("model").value = selectedModelId;
  getElement("selection").firstElementChild.textContent = selectedModelId;
  for (const panel of document.querySelectorAll("article")) panel.hidden = panel.id !== selectedModelId;
  for (const row of document.querySelectorAll("tr[data-model]")) {
    row.classList.toggle("selected", row.dataset.model === selectedModelId);
  }
  const warning = getElement("unknown");
  warning.hidden = !fragment || getElement(fragment) !== null;
  warning.textContent = `This run has no model ${fragment}. The page shows ${selectedModelId}.`;
  drawModelCharts();
}

function selectModel(id) {
  if (location.hash !== `#${id}`) history.pushState(null, "", `#${id}`);
  showSelectedModel();
}

// A link to a section scrolls there, and leaves the selected model in the URL.
function handleLinkClick(event) {
  const id = event.target.closest('a[href^="#"]')?.hash.slice(1);
  if (!id || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  if (isModelId(id) && location.hash !== `#${id}`) selectModel(id);
  else history.pushState(null, "", location.href);
  const section = getElement(isModelId(id) ? "detail" : id);
  section.scrollIntoView();
  // The default action, which was prevented, would have moved the keyboard focus too.
  section.tabIndex = -1;
  section.focus({ preventScroll: true });
}

const MAX_POINTER_DISTANCE = 20; // CSS pixels
const COINCIDENT_DISTANCE = 0.02;

// Returns the marker of `chart` whose center is nearest to `pointer`, or undefined. Plotly's own search ranks all
// markers under the pointer alike. Of markers that coincide, it returns the one after the selected model's.
function findNearestMarker(chart, pointer) {
  if (!chart.querySelector(".draglayer").contains(pointer.target)) return undefined;
  const markers = [];
  for (const node of chart.querySelectorAll(".scatterlayer .point")) {
    const { data: id, i: pointNumber } = node.__data__;
    const bounds = node.getBoundingClientRect();
    const x = bounds.x + bounds.width / 2;
    const y = bounds.y + bounds.height / 2;
    const distance = Math.hypot(x - pointer.clientX, y - pointer.clientY);
    const curveNumber = node.closest(".trace").__data__[0].trace.index;
    if (id && distance <= MAX_POINTER_DISTANCE) markers.push({ id, x, y, distance, curveNumber, pointNumber });
  }
  const nearest = markers.sort((a, b) => a.distance - b.distance)[0];
  const coincident = markers.filter(({ x, y }) => Math.hypot(x - nearest.x, y - nearest.y) < COINCIDENT_DISTANCE);
  coincident.sort((a, b) => a.id.localeCompare(b.id));
  const selectedIndex = coincident.findLastIndex((marker) => marker.id === selectedModelId);
  return coincident[(selectedIndex + 1) % coincident.length];
}

function addPointerListeners(chart) {
  // Pointer events have fractional coordinates, which mouse events lack.
  let pointer;
  for (const type of ["pointermove", "pointerdown"]) chart.addEventListener(type, (event) => (pointer = event), true);
  chart.on("plotly_beforehover", () => {
    const marker = pointer && findNearestMarker(chart, pointer);
    if (marker) Plotly.Fx.hover(chart, [{ curveNumber: marker.curveNumber, pointNumber: marker.pointNumber }]);
    else Plotly.Fx.unhover(chart);
    return false;
  });
  // Plotly repeats some clicks as synthetic events, and each press selects once.
  chart.addEventListener("click", () => {
    const marker = pointer && findNearestMarker(chart, pointer);
    pointer = undefined;
    if (marker) selectModel(marker.id);
  });
}

showSelectedModel();
drawProgress();
for (const type of ["popstate", "hashchange", "pageshow"]) addEventListener(type, showSelectedModel);
document.addEventListener("click", handleLinkClick);
getElement("model").addEventListener("change", (event) => selectModel(event.target.value));
for (const chart of document.querySelectorAll("#scatter, #parallel")) addPointerListeners(chart);

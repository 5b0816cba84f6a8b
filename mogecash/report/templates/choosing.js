// Runs the limit box and sorts the table of models. The bounds and their order come from the code of `pick`.
const limitBox = JSON.parse(getElement("box").textContent);
const modelRows = [...getElement("models").querySelector("tbody").rows];

function createElement(tagName, className, ...children) {
  const node = Object.assign(document.createElement(tagName), { className });
  node.append(...children);
  return node;
}

function createModelLink(id) {
  return Object.assign(createElement("a", "", id), { href: `#${id}` });
}

// `kind` is an item of `limitBox.kinds`: a metric and a direction, with each model's estimate and bound.
function isWithinLimit(kind, value, limit) {
  if (value == null) return false;
  return kind.isLowerBound ? value >= limit : value <= limit;
}

const formatLimit = (kind, limit) => `${kind.metric} ${kind.isLowerBound ? "at least" : "at most"} ${limit}`;
const formatBound = (kind, model) => `${kind.isLowerBound ? "as low as" : "up to"} ${model.roundedBound}`;

function filterViolations(kind, model, limit) {
  return model.intersections.filter(({ value }) => !isWithinLimit(kind, value, limit));
}

function describeEstimate(kind, model) {
  if (model.estimate == null) return `Its ${kind.metric} is undefined.`;
  const clause = `Its ${kind.metric} is estimated at ${formatValue(model.estimate)}`;
  if (model.bound == null) return `${clause}, but was not measured for every group.`;
  if (model.bound === model.estimate) return `${clause}.`;
  return `${clause}, and allowing for chance may be ${formatBound(kind, model)}.`;
}

// Returns the elements that explain why no model meets `limit`.
function createNoModelAnswer(kind, limit) {
  const nearest = kind.models.find((model) => model.id === kind.nearestModelId);
  let advice = "More rows would not help, since no estimate meets the limit. Loosen it, or search again with it.";
  if (kind.bestCountValue !== limit && isWithinLimit(kind, kind.bestCountValue, limit)) {
    advice = "More rows would help, and the command below says more.";
  }
  if (kind.smallGroups) advice = `Small groups are in that bound: ${kind.smallGroups}. ${advice}`;
  const details = `. ${describeEstimate(kind, nearest)} ${advice}`;
  return [
    createElement("p", "lead", `No model can be trusted to keep ${formatLimit(kind, limit)}.`),
    createElement("p", "", "The nearest is ", createModelLink(nearest.id), details),
  ];
}

// Returns a warning about the intersections in which `model` violates `limit`, or "".
function describeIntersections(kind, model, limit) {
  if (!limitBox.checksIntersections) {
    return (
      "This run has too many intersections of groups to check here. " +
      "The pick command below names any that clearly break the limit."
    );
  }
  const clauses = filterViolations(kind, model, limit).map(
    ({ group, comparator, value }) => `${value.toFixed(3)} for ${group}, against ${comparator}`,
  );
  if (!clauses.length) return "";
  return (
    "Not every intersection of groups keeps the limit. " +
    `On validation rows, the worst ${kind.metric} is ${clauses.join("; then ")}. ` +
    "To limit intersections too, search with --intersections and with their columns in --protected."
  );
}

function describeModel(kind, model) {
  const values = findEntry(model.id).val;
  const rate = `${(100 * values.selection_rate).toFixed(1)}%`;
  const sentences = [
    describeEstimate(kind, model),
    `Its ${plotData.primary} is ${formatValue(values[plotData.primary])}, ` +
      `and it gives ${rate} of rows the ${limitBox.positiveName} decision.`,
  ];
  if (kind.excludedGroups) sentences.push(`The limit leaves out ${kind.excludedGroups}.`);
  if (formatValue(model.estimate) !== formatValue(values[kind.metric])) {
    sentences.push("The table's figure differs, since a limit goes by plain counts and takes in small groups.");
  }
  return sentences.join(" ");
}

// Returns the elements that present `model` as the best one that meets `limit`, in place of `firstModel`.
function createModelAnswer(kind, model, firstModel, limit) {
  // This is undefined if the run has no incumbent, and "" if the model is an alternative to it.
  const rejectionReason = limitBox.rejectionReasons[model.id];
  const noun = rejectionReason === "" ? "alternative" : "model";
  const elements = [
    createElement("p", "lead", createModelLink(model.id), ` is the best ${noun} that keeps ${formatLimit(kind, limit)}.`),
    createElement("p", "", describeModel(kind, model)),
  ];
  if (model !== firstModel) {
    const clause = ", which is ahead by no more than the noise and has a perverse effect.";
    elements.push(createElement("p", "", "That sets aside ", createModelLink(firstModel.id), clause));
  }
  for (const sentence of limitBox.perverseEffects[model.id]) elements.push(createElement("p", "warning", sentence));
  if (rejectionReason) {
    elements.push(createElement("p", "warning", `It is no alternative to the incumbent: ${rejectionReason}.`));
  }
  const intersectionWarning = describeIntersections(kind, model, limit);
  if (intersectionWarning) elements.push(createElement("p", "warning", intersectionWarning));
  elements.push(
    createElement("p", "note", "To save it as one file, and to decide the rows of new.csv with it:"),
    createElement("pre", "commands", limitBox.modelCommands[model.id].join("\n")),
    createElement("p", "note", "To make the same choice in a script:"),
  );
  return elements;
}

// Returns the tags that say whether the model `modelId` meets `limit`.
function createStatusTags(kind, modelId, limit) {
  const createFailureTag = (text) => createElement("span", "tag outside", text);
  const model = kind.models.find(({ id }) => id === modelId);
  if (!model) return [createFailureTag("no better than a constant")];
  if (model.bound == null) return [createFailureTag("no bound")];
  if (!isWithinLimit(kind, model.bound, limit)) {
    return [createFailureTag(`${kind.metric} may be ${formatBound(kind, model)}`)];
  }
  const tags = [createElement("span", "tag within", "within the limit")];
  const [violation] = filterViolations(kind, model, limit);
  if (violation) tags.push(" ", createFailureTag(`but not for ${violation.group}`));
  return tags;
}

// Removes the result of the last limit. If `input` is not empty, shows the range of values that `kind` accepts.
function clearLimit(kind, input) {
  const elements = [];
  if (input.value || input.validity.badInput) {
    const [min, max] = kind.range;
    const expected = max === 1 ? "a share from 0 to 1, such as 0.05 for 5%" : `a number of ${min} or more`;
    elements.push(createElement("p", "warning", `Give ${expected}.`));
  }
  getElement("limit-answer").replaceChildren(...elements);
  getElement("limit").classList.add("on-screen");
  for (const row of modelRows) row.querySelector(".limit-status").replaceChildren();
  activeLimits = plotData.limits;
}

// Shows the result of the limit in the form, and returns the id of the best model that meets it, if one does.
function applyLimit() {
  const kind = limitBox.kinds[getElement("limit-kind").selectedIndex];
  const input = getElement("limit-bound");
  const limit = input.valueAsNumber;
  const [min, max] = kind.range;
  const isValid = limit >= min && limit <= (max ?? Infinity);
  if (!isValid) {
    clearLimit(kind, input);
    return undefined;
  }
  const feasibleModels = kind.models.filter(({ bound }) => isWithinLimit(kind, bound, limit));
  const [firstModel] = feasibleModels;
  const model = feasibleModels.find(({ id }) => kind.substituteIds[firstModel.id]?.includes(id)) ?? firstModel;
  const answer = model ? createModelAnswer(kind, model, firstModel, limit) : createNoModelAnswer(kind, limit);
  const command = `${limitBox.pickCommand} ${kind.isLowerBound ? "--min" : "--max"} ${kind.metric}=${limit}`;
  getElement("limit-answer").replaceChildren(...answer, createElement("pre", "commands", command));
  getElement("limit").classList.remove("on-screen");
  for (const row of modelRows) {
    row.querySelector(".limit-status").replaceChildren(...createStatusTags(kind, row.dataset.model, limit));
  }
  activeLimits = { [kind.metric]: limit };
  if (plotData.secondaryMetrics.includes(kind.metric)) getElement("gap").value = kind.metric;
  return model?.id;
}

function submitLimit(event) {
  event.preventDefault();
  const modelId = applyLimit();
  if (modelId) selectModel(modelId);
  else drawScatter();
}

// Sorts by the validation values under `heading`: the best first, or in reverse if it is already the sort key.
// Undefined values come last either way.
function sortModelRows(heading) {
  const metric = heading.dataset.metric;
  let isAscending = !plotData.maximizedMetrics.includes(metric);
  if (heading.ariaSort) isAscending = heading.ariaSort === "descending";
  const getSortKey = (row) => (metric ? findEntry(row.dataset.model).val[metric] : modelRows.indexOf(row));

  function compareRows(firstRow, secondRow) {
    const firstKey = getSortKey(firstRow);
    const secondKey = getSortKey(secondRow);
    if (firstKey == null || secondKey == null) return (firstKey == null) - (secondKey == null);
    return isAscending ? firstKey - secondKey : secondKey - firstKey;
  }

  for (const cell of heading.parentElement.cells) cell.ariaSort = null;
  heading.ariaSort = isAscending ? "ascending" : "descending";
  modelRows[0].parentElement.append(...[...modelRows].sort(compareRows));
}

const limitForm = getElement("limit-form");
if (limitForm) {
  limitForm.addEventListener("input", applyLimit);
  limitForm.addEventListener("change", submitLimit);
  limitForm.addEventListener("submit", submitLimit);
}
for (const heading of getElement("models").querySelectorAll("th")) {
  heading.addEventListener("click", () => sortModelRows(heading));
}

// The labelling widget of review.html. User text is only ever assigned to textContent or value.
const getElement = (name) => document.getElementById(`review-${name}`);
const storageKey = `amean-review-${review.key}`;
const state = { index: 0, labels: {}, ...loadState() };

function loadState() {
  try {
    return JSON.parse(localStorage.getItem(storageKey));
  } catch {
    return null;
  }
}

function storeState() {
  try {
    localStorage.setItem(storageKey, JSON.stringify(state));
    return true;
  } catch {
    return false;
  }
}

function getCandidates(index) {
  const names = review.images[index].candidates.map((classIndex) => review.classes[classIndex]);
  const label = state.labels[index];
  return label === undefined || names.includes(label) ? names : [...names, label];
}

function getSelection() {
  return state.labels[state.index] ?? getCandidates(state.index)[0];
}

function showImage(index) {
  state.index = Math.max(0, Math.min(index, review.images.length - 1));
  const image = review.images[state.index];
  const labeledCount = Object.keys(state.labels).length;
  const warning = storeState() ? "" : " This browser does not keep progress: save before leaving.";
  getElement("image").src = image.uri;
  getElement("name").textContent = image.name;
  getElement("progress").textContent =
    `Image ${state.index + 1} of ${review.images.length}, ${labeledCount} labelled.${warning}`;
  const buttons = getCandidates(state.index).map((name, rank) => {
    const button = document.createElement("button");
    button.textContent = `${rank + 1}. ${name}${name === state.labels[state.index] ? " ✓" : ""}`;
    button.setAttribute("aria-pressed", name === getSelection());
    button.addEventListener("click", () => assignLabel(name));
    return button;
  });
  getElement("candidates").replaceChildren(...buttons);
  const strip = getElement("strip");
  [...strip.children].forEach((thumbnail, position) => {
    thumbnail.classList.toggle("labeled", position in state.labels);
    thumbnail.classList.toggle("current", position === state.index);
  });
  strip.scrollLeft = strip.children[state.index].offsetLeft - strip.clientWidth / 2;
}

function assignLabel(label) {
  state.labels[state.index] = label;
  showImage(state.index + 1);
}

// The counterpart of amean.data.tables.escape_cell.
function escapeFormula(text) {
  return /^[=+\-@\t\r]/.test(text) ? `'${text}` : text;
}

function saveCsv() {
  const rows = [
    ...review.previous.map(([path, label]) => [path, label, ""]),
    ...review.images.map((image, index) => [image.path, state.labels[index] ?? "", getCandidates(index)[0]]),
  ];
  const quoteCell = (cell) => `"${cell.replaceAll('"', '""')}"`;
  const lines = rows.map(([path, ...labels]) => [path, ...labels.map(escapeFormula)].map(quoteCell).join(","));
  const content = ["path,label,suggested_label", ...lines, ""].join("\r\n");
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([content], { type: "text/csv;charset=utf-8" }));
  link.download = "review.csv";
  link.click();
}

function handleInputKey(event) {
  const input = event.target;
  if (event.isComposing || (event.key !== "Enter" && event.key !== "Escape")) return;
  const label = input.value.trim();
  input.value = "";
  input.blur();
  if (event.key === "Enter" && label) assignLabel(label);
}

function handleKey(event) {
  if (event.target === getElement("other")) return handleInputKey(event);
  const activatesButton = event.key === "Enter" && event.target.tagName === "BUTTON";
  if (event.ctrlKey || event.metaKey || event.altKey || activatesButton) return;
  const clearLabel = () => {
    delete state.labels[state.index];
    showImage(state.index);
  };
  const actions = {
    Enter: () => assignLabel(getSelection()),
    ArrowRight: () => showImage(state.index + 1),
    ArrowLeft: () => showImage(state.index - 1),
    Delete: clearLabel,
    Backspace: clearLabel,
    "/": () => getElement("other").focus(),
    s: saveCsv,
    S: saveCsv,
  };
  getCandidates(state.index).forEach((name, rank) => {
    actions[rank + 1] = () => assignLabel(name);
  });
  if (Object.hasOwn(actions, event.key)) {
    event.preventDefault();
    getElement("image").scrollIntoView({ block: "nearest" });
    actions[event.key]();
  }
}

review.classes.forEach((name) => getElement("classes").append(new Option(name, name)));
review.images.forEach((image, index) => {
  const thumbnail = Object.assign(new Image(), { src: image.uri, alt: image.name });
  thumbnail.addEventListener("click", () => showImage(index));
  getElement("strip").append(thumbnail);
});
getElement("save").addEventListener("click", (event) => {
  saveCsv();
  event.target.blur();
});
document.addEventListener("keydown", handleKey);
showImage(state.index);

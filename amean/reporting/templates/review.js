// The labelling tool of review.html. User text is only ever assigned to textContent or value.
const CLASS_KEYS = "1234567890abcdefghijklmnopqrtvwxy"; // S, U and Z are commands
const MIN_DISPLAY_MILLISECONDS = 250;
const MIN_VISIBLE_FRACTION = 0.6;
const getElement = (name) => document.getElementById(`review-${name}`);
const search = getElement("search");
const classButtons = new Map();
const undoStack = [];
// `index` equals the queue's length after its last image.
const state = { queue: null, index: 0, displayTime: 0 };

const getImage = () => state.queue.images[state.index];
const getClassNames = () => [...classButtons.keys()];
const showMessage = (text) => (getElement("message").textContent = text);

function createElement(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

// The listener ignores the second click of a double click, and leaves Enter to the tool.
function addClickListener(element, listener) {
  element.addEventListener("click", (event) => {
    if (event.detail) element.blur();
    if (event.detail <= 1) listener();
  });
  return element;
}

function createExamples(name) {
  const uris = review.examples[review.classes.indexOf(name)] ?? [];
  return uris.map((src) => createElement("img", { src, alt: "" }));
}

function showExamples(name) {
  const images = createExamples(name);
  getElement("examples").replaceChildren(...images);
  getElement("examples-title").textContent = images.length ? `Examples of ${name}` : "";
}

function addClass(name) {
  if (!name || classButtons.has(name)) return;
  const key = review.classes.length <= CLASS_KEYS.length ? CLASS_KEYS[classButtons.size] : undefined;
  const keyElements = key ? [createElement("kbd", {}, key.toUpperCase()), " "] : [];
  const title = createElement("span", {}, name);
  const button = createElement("button", { type: "button" }, title, ...keyElements, ...createExamples(name));
  button.dataset.key = key ?? "";
  for (const type of ["mouseenter", "focus"]) button.addEventListener(type, () => showExamples(name));
  classButtons.set(name, addClickListener(button, () => assignLabel(name)));
  getElement("classes").append(button);
}

function renderLabels() {
  const image = getImage();
  const labelsByQueue = review.queues.map((queue) => queue.images.map(getLabel));
  labelsByQueue.flat().forEach(addClass);
  review.queues.forEach((queue, queueIndex) => {
    const labels = labelsByQueue[queueIndex];
    const tab = getElement("tabs").children[queueIndex];
    tab.textContent = `${queue.title}: ${labels.filter(Boolean).length} of ${labels.length}`;
    tab.setAttribute("aria-selected", queue === state.queue);
    if (queue !== state.queue) return;
    [...getElement("strip").children].forEach((thumbnail, index) => {
      thumbnail.classList.toggle("labeled", labels[index] !== "");
      thumbnail.classList.toggle("current", index === state.index);
    });
  });
  const label = image && getLabel(image);
  for (const [name, button] of classButtons) {
    button.setAttribute("aria-pressed", name === label);
    button.classList.toggle("suggested", !label && name === image?.suggestion);
    // Without keys, a class has no fixed position to keep.
    button.style.order = !button.dataset.key && name === (label || image?.suggestion) ? -1 : 0;
  }
  getElement("undo").disabled = !undoStack.length;
}

function renderSearch() {
  const text = search.value.trim();
  for (const [name, button] of classButtons) button.hidden = !foldName(name).includes(foldName(text));
  const isKnown = getClassNames().some((name) => foldName(name) === foldName(text));
  getElement("add").hidden = !text || isKnown;
  getElement("add").textContent = `Add “${text}” as a new class`;
}

function showImage(index) {
  const { images } = state.queue;
  state.index = Math.max(0, Math.min(index, images.length));
  state.displayTime = performance.now();
  const image = getImage();
  getElement("image").hidden = !image?.uri;
  getElement("placeholder").hidden = Boolean(image?.uri);
  if (image?.uri) getElement("image").src = image.uri;
  getElement("placeholder").textContent = image
    ? `There is no image to show for ${image.name}`
    : `That was the last image. Save ${state.queue.file}.`;
  getElement("progress").textContent = image ? `Image ${state.index + 1}` : "Done";
  getElement("name").textContent = getElement("name").title = image?.name ?? "";
  search.value = "";
  search.blur();
  showMessage("");
  renderLabels();
  renderSearch();
  showExamples(image && (getLabel(image) || image.suggestion));
  const strip = getElement("strip");
  strip.scrollLeft = strip.children[Math.min(state.index, images.length - 1)].offsetLeft - strip.clientWidth / 2;
}

function showQueue(queue) {
  state.queue = queue;
  const thumbnails = queue.images.map((image, index) => {
    const thumbnail = createElement("button", { type: "button", title: image.name, tabIndex: -1 });
    if (image.uri) thumbnail.style.backgroundImage = `url("${image.uri}")`;
    return addClickListener(thumbnail, () => showImage(index));
  });
  getElement("strip").replaceChildren(...thumbnails);
  getElement("save").replaceChildren(createElement("kbd", {}, "S"), ` Save ${queue.file}`);
  getElement("help").textContent = queue.help;
  getElement("command").textContent = queue.command;
  const unlabeledIndex = queue.images.findIndex((image) => !getLabel(image));
  showImage(unlabeledIndex < 0 ? queue.images.length : unlabeledIndex);
}

function isImageVisible() {
  const { top, bottom, height } = getElement("frame").getBoundingClientRect();
  return Math.min(bottom, innerHeight) - Math.max(top, 0) >= MIN_VISIBLE_FRACTION * height;
}

function scrollToTool() {
  document.getElementById("review").scrollIntoView();
  state.displayTime = performance.now();
}

// Labels only an image that the user can have seen. Returns whether it did.
function assignLabel(label) {
  const image = getImage();
  if (!isImageVisible()) scrollToTool();
  if (!image || performance.now() - state.displayTime < MIN_DISPLAY_MILLISECONDS) return false;
  undoStack.push({ queue: state.queue, index: state.index, label: getLabel(image) });
  const isStored = storeLabel(image, label);
  getElement("dialog").close();
  showImage(state.index + (label ? 1 : 0));
  if (!isStored) showMessage("This browser does not keep progress: save before leaving.");
  return true;
}

function undoLabel() {
  if (!undoStack.length) return;
  const { queue, index, label } = undoStack.pop();
  storeLabel(queue.images[index], label);
  if (queue !== state.queue) showQueue(queue);
  showImage(index);
}

function skipImage() {
  const image = getImage();
  if (!image) return;
  undoStack.push({ queue: state.queue, index: state.index, label: getLabel(image) });
  showImage(state.index + 1);
  if (state.queue.name === "sample" && !getLabel(image)) {
    showMessage("A skipped image of the scoring sample counts as a possible error.");
  }
}

function toggleZoom() {
  const image = getImage();
  if (getElement("dialog").open || !image?.uri) return getElement("dialog").close();
  // The file has the full resolution, but only on the machine that has the images.
  const original = new Image();
  original.addEventListener("load", () => getImage() === image && (getElement("zoomed").src = original.src));
  getElement("zoomed").src = image.uri;
  if (image.fileUrl && location.protocol === "file:") original.src = image.fileUrl;
  getElement("dialog").showModal();
}

// A class's name labels the image. A part of one name is only completed, and needs another Enter.
function submitSearch() {
  const text = search.value.trim();
  const name = findClass(getClassNames(), text);
  if (name !== undefined) return assignLabel(name);
  const matches = getClassNames().filter((candidate) => !classButtons.get(candidate).hidden);
  if (matches.length === 1) search.value = matches[0];
  renderSearch();
  showMessage(
    matches.length === 1
      ? `Press Enter to label this image ${matches[0]}.`
      : `“${text}” is not a class: choose one, add it as a new class, or press Esc.`,
  );
  search.focus();
  return false;
}

function saveLabels() {
  if (search.value.trim() && !submitSearch()) {
    showMessage(`Not saved yet. ${getElement("message").textContent}`);
    return;
  }
  saveCsv(state.queue);
  showMessage(`Saved ${state.queue.file}. Now run the command under the thumbnails.`);
}

function acceptSuggestion() {
  const label = getImage() && (getLabel(getImage()) || getImage().suggestion);
  if (label) assignLabel(label);
}

function handleSearchKey(event) {
  if (event.isComposing || event.repeat) return;
  if (event.key === "Escape") showImage(state.index);
  if (event.key === "Enter" && search.value.trim()) submitSearch();
}

function handleKey(event) {
  if (event.target === search) return handleSearchKey(event);
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  const key = event.key.toLowerCase();
  if (["enter", " "].includes(key) && event.target.matches("button, a, summary")) {
    if (event.repeat) event.preventDefault();
    return;
  }
  if (!isImageVisible()) {
    if (key === "enter") scrollToTool();
    return;
  }
  const actions = new Map([
    ...[...classButtons].map(([name, button]) => [button.dataset.key, () => assignLabel(name)]),
    ["enter", acceptSuggestion],
    [" ", skipImage],
    ["arrowright", () => showImage(state.index + 1)],
    ["arrowleft", () => showImage(state.index - 1)],
    ["delete", () => assignLabel("")],
    ["backspace", () => assignLabel("")],
    ["/", () => search.focus()],
    ["s", saveLabels],
    ["u", undoLabel],
    ["z", toggleZoom],
  ]);
  if (!key || !actions.has(key)) return;
  event.preventDefault();
  if (key !== "z") getElement("dialog").close();
  if (!event.repeat || key.startsWith("arrow")) actions.get(key)();
}

const exampleSize = review.classes.length <= 9 ? 64 : review.classes.length <= 20 ? 48 : 36;
getElement("classes").style.setProperty("--example-size", `${exampleSize}px`);
review.classes.forEach(addClass);
for (const queue of review.queues) {
  const tab = createElement("button", { type: "button", role: "tab" });
  getElement("tabs").append(addClickListener(tab, () => showQueue(queue)));
}
const clickListeners = {
  skip: skipImage,
  undo: undoLabel,
  zoom: toggleZoom,
  image: toggleZoom,
  dialog: toggleZoom,
  save: saveLabels,
  add: () => assignLabel(search.value.trim()),
  start: scrollToTool,
};
for (const [name, listener] of Object.entries(clickListeners)) {
  if (getElement(name)) addClickListener(getElement(name), listener);
}
search.addEventListener("input", renderSearch);
document.addEventListener("keydown", handleKey);
addEventListener("storage", renderLabels);
showQueue(review.queues.find((queue) => queue.name === review.firstQueue) ?? review.queues[0]);

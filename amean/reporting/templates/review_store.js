// The labels of review.html: their storage, their class names and their CSV files.
// Each image has its own storage key, so that two tabs never overwrite each other's labels.
const unstoredEntries = new Map();

function getStorageKey(image) {
  return `amean-label-${review.key}-${image.digest}`;
}

function readEntry(image) {
  try {
    return unstoredEntries.get(image.digest) ?? JSON.parse(localStorage.getItem(getStorageKey(image)));
  } catch {
    return null;
  }
}

// `image.label` comes from a label file. An entry made before that label changed is obsolete.
function getLabel(image) {
  const entry = readEntry(image);
  return entry?.fileLabel === image.label ? entry.label : image.label;
}

// Returns false if the label lasts only until the page is closed.
function storeLabel(image, label) {
  const entry = { label, fileLabel: image.label };
  try {
    localStorage.setItem(getStorageKey(image), JSON.stringify(entry));
    unstoredEntries.delete(image.digest);
    return true;
  } catch {
    unstoredEntries.set(image.digest, entry);
    return false;
  }
}

function foldName(name) {
  return name.normalize("NFKC").toLowerCase().replace(/[\s_-]+/g, " ").trim();
}

function findClass(classNames, text) {
  const matches = classNames.filter((name) => foldName(name) === foldName(text));
  return classNames.includes(text) ? text : matches.length === 1 ? matches[0] : undefined;
}

// The counterpart of amean.data.tables.escape_cell.
function escapeFormula(text) {
  return /^[=+\-@\t\r]/.test(text) && !/^[+-]\d+(\.\d+)?$/.test(text) ? `'${text}` : text;
}

function saveCsv(queue) {
  const hasSuggestions = queue.name === "review";
  const rows = [...queue.previous, ...queue.images].map((image) => {
    const label = image.digest ? getLabel(image) : image.label;
    const suggestion = hasSuggestions ? [escapeFormula(image.suggestion ?? "")] : [];
    const isNew = label !== "" && !review.sourceClasses.includes(label);
    return [image.path, escapeFormula(label), ...suggestion, isNew ? "true" : ""];
  });
  const header = hasSuggestions ? "path,label,suggested_label,new_class" : "path,label,new_class";
  const lines = rows.map((cells) => cells.map((cell) => `"${cell.replaceAll('"', '""')}"`).join(","));
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([[header, ...lines, ""].join("\r\n")], { type: "text/csv;charset=utf-8" }));
  link.download = queue.file;
  link.click();
}

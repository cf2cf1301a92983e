// The labelling page. The server holds all labels; the page moves on only once it has heard that one is saved.

import { ColumnEditor } from "./column.js";
import { byId, counted, element } from "./elements.js";

const POLL_MILLISECONDS = 700;
const PRELOADED = 4;
const RARE_NAMES_SHOWN = 5;
const NO_SERVER = "czsl label does not answer. Start it again, and open its new address. All earlier labels are kept.";
const COMMAND_KEYS = ["Enter", "Escape", "ArrowUp", "ArrowDown", "ArrowLeft", "ArrowRight"];

let state; // as the server last gave it
let view = "label";
let suspects = []; // those of the Check view, which stay in place while it is open
let hits = null; // of the last search
let current = null; // the picture in the editor
let editors = [];
let activeEditor = null;
let actions = Promise.resolve();
let waitingActions = 0;
let failures = 0;
const undoable = [];
const largePictures = new Map();
const thumbnails = new Map();

// The server

async function call(name, body) {
  const options = body && { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const response = await fetch(name, options).catch(() => null);
  const reply = await response?.json().catch(() => null);
  if (!reply || response.status === 403) throw new Error(NO_SERVER);
  if (!response.ok) throw new Error(reply.error);
  return reply;
}

/** Run actions one by one, so that keys which are pressed during a save reach the next picture. A failure drops them. */
function enqueue(action) {
  const failuresBefore = failures;
  waitingActions += 1;
  actions = actions.then(async () => {
    try {
      if (failures === failuresBefore) await action();
    } catch (error) {
      failures += 1;
      showAlert(error.message);
    } finally {
      waitingActions -= 1;
    }
  });
}

function showAlert(text) {
  byId("alert").textContent = text;
  byId("alert").hidden = !text;
}

async function poll() {
  try {
    const latest = await call(`state?after=${state?.revision ?? ""}`);
    if (byId("alert").textContent === NO_SERVER) showAlert("");
    enqueue(() => {
      if (latest.revision > (state?.revision ?? -1)) receive(latest);
    });
  } catch (error) {
    if (byId("alert").hidden) showAlert(error.message);
  }
  setTimeout(poll, POLL_MILLISECONDS);
}

function receive(latest) {
  const hadColumns = state?.columns.length > 0;
  state = latest;
  if (!state.columns.length) view = "column";
  else if (!hadColumns) view = "label";
  updateEditors();
  if (view === "check" && !current && suspects.every(isDone)) suspects = state.suspects;
  // A picture stays while it is being looked at. If another tab has labelled it, the server refuses the second answer.
  show(current ?? nextPicture());
}

// What the user does

function pictures() {
  return { label: state.batch, check: suspects, find: hits }[view] ?? [];
}

function isDone(picture) {
  return view === "check" ? picture.answer?.status === "checked" : picture.answer !== null;
}

function placeOf(picture) {
  return pictures().findIndex((other) => other.id === picture?.id);
}

function nextPicture(after) {
  const later = pictures().slice(placeOf(after) + 1);
  return [...later, ...pictures()].find((picture) => !isDone(picture)) ?? null;
}

async function store(picture, answer) {
  let reply;
  try {
    reply = await call("answer", { picture: picture.id, answer, before: picture.answer });
  } catch (error) {
    throw new Error(`Not saved. ${error.message}`);
  }
  state = reply.state;
  for (const copy of [picture, ...suspects, ...(hits ?? [])]) {
    if (copy.id === picture.id) copy.answer = reply.answer;
  }
  if (!reply.is_saved) {
    show(picture, true);
    throw new Error("Not saved. This picture was labelled elsewhere meanwhile, and that label is shown now.");
  }
  showAlert("");
}

async function answerWith(answer) {
  const picture = current;
  const before = picture.answer;
  const batchNumber = state.batch_number;
  await store(picture, answer);
  undoable.push({ picture, before, view });
  const isNewBatch = view === "label" && state.batch_number !== batchNumber;
  show(nextPicture(isNewBatch ? null : picture), true);
}

async function confirmPicture() {
  if (largePicture(current.id).isUnreadable) return skipPicture();
  const unanswered = editors.find((editor) => editor.value === undefined);
  if (unanswered) {
    activate(unanswered);
    byId("note").textContent = `Choose a name for “${unanswered.column.header}” first, or press ? if you can’t tell.`;
    return;
  }
  const labels = editors.map((editor) => editor.value);
  const status = labels.every((names) => names === null) ? "skipped" : view === "check" ? "checked" : "labelled";
  await answerWith({ labels, status });
}

function canSkip() {
  return view === "label" && current.answer === null;
}

async function skipPicture() {
  if (canSkip()) await answerWith({ labels: editors.map(() => null), status: "skipped" });
  else step(1);
}

function step(distance) {
  const place = current ? placeOf(current) : pictures().length;
  show(pictures()[place + distance] ?? current);
}

async function undo() {
  if (!undoable.length) return;
  const last = undoable.at(-1);
  await store(last.picture, last.before);
  undoable.pop();
  view = last.view;
  show(last.picture, true);
}

async function addName(header, name, place) {
  const reply = await call("name", { header, name, place });
  state = reply.state;
  showAlert("");
  updateEditors();
  return reply.name;
}

function openView(name) {
  view = state.columns.length ? name : "column";
  suspects = state.suspects;
  showAlert("");
  show(nextPicture(), true);
  if (view === "find" && !current) byId("query").focus();
}

async function search(text) {
  byId("query").value = text;
  showMessage("Searching…", "");
  try {
    hits = (await call("search", { text })).hits;
    showAlert("");
  } finally {
    byId("query").blur();
    show(nextPicture(), true);
  }
}

async function pressKey(key) {
  if (key === "Undo") return undo();
  if (key === "ArrowLeft" && !(current && activeEditor.query)) return step(-1);
  if (!current) return;
  if (await activeEditor.press(key)) return;
  if (key === "Enter") await confirmPicture();
  else if (key === "ArrowRight") await skipPicture();
  else if (key === "Tab") activate(editors[editors.indexOf(activeEditor) + 1] ?? activeEditor);
}

function onKeyDown(event) {
  const isInBox = editors.some((editor) => editor.input === event.target);
  const isOnControl = !isInBox && event.target.closest("input, textarea, summary, button:focus-visible");
  if (!state || isOnControl || event.isComposing || !["label", "check", "find"].includes(view)) return;
  const isTyping = Boolean(current && activeEditor.query);
  let key = event.key;
  if (event.ctrlKey || event.metaKey || event.altKey) {
    if (event.altKey || event.shiftKey || key.toLowerCase() !== "z" || isTyping) return;
    key = "Undo";
  } else if (!waitingActions) {
    // The browser edits the box itself, unless earlier keys still wait for their turn.
    const isEditing = isTyping && isInBox && !["Enter", "Escape", "ArrowUp", "ArrowDown"].includes(key);
    if (isEditing || (key.length > 1 && !COMMAND_KEYS.includes(key))) return;
  }
  event.preventDefault();
  const isHeldDown = event.repeat && ["Enter", "ArrowRight", "Undo"].includes(key); // which would answer unseen pictures
  if (!isHeldDown) enqueue(() => pressKey(key));
}

// The editor

function updateEditors() {
  const events = {
    addName,
    changed: () => (byId("whole-answer").textContent = editors.map((editor) => editor.valueText).join(" · ")),
    answered: (editor) => activate(editors[editors.indexOf(editor) + 1] ?? editor),
    clicked: (editor, option) => {
      enqueue(() => {
        activate(editor);
        return editor.choose(option);
      });
    },
  };
  if (editors.length !== state.columns.length) {
    editors = state.columns.map((column) => new ColumnEditor(column, events));
    for (const editor of editors) editor.input.addEventListener("focus", () => activate(editor));
    byId("columns").replaceChildren(...editors.map((editor) => editor.root));
    current = null;
  }
  editors.forEach((editor, place) => (editor.column = state.columns[place]));
}

function activate(editor) {
  activeEditor = editor;
  for (const other of editors) other.root.classList.toggle("active", other === editor);
  // On a touch screen, the focus would bring up a keyboard over the picture.
  if (matchMedia("(pointer: coarse)").matches) return;
  editor.input.focus({ preventScroll: true });
  if (editor === editors[0]) byId("columns").scrollTop = 0;
  else editor.root.scrollIntoView({ block: "nearest" });
}

function show(picture, isFresh = false) {
  const isNew = isFresh || picture?.id !== current?.id;
  current = picture;
  renderFrame();
  if (!current || !isNew) return;
  const hasLabels = current.answer !== null && current.answer.status !== "skipped";
  editors.forEach((editor, place) => {
    const suggestion = current.suggestions[place];
    const value = hasLabels ? (current.answer.labels[place] ?? null) : suggestion?.names;
    editor.begin(value, new Map(suggestion?.probabilities), suggestion?.names ?? []);
  });
  renderPicture();
  activate(editors[0]);
  scrollTo(0, 0);
}

function largePicture(id) {
  if (!largePictures.has(id)) {
    const image = element("img", { src: `pictures/${id}/large`, alt: "The picture to label" });
    image.addEventListener("error", async () => {
      const reason = await call(image.src).catch((error) => error.message);
      image.isUnreadable = reason !== NO_SERVER;
      image.reason = reason;
      if (current?.id === id) renderPicture();
    });
    largePictures.set(id, image);
  }
  return largePictures.get(id);
}

function renderPicture() {
  const image = largePicture(current.id);
  const refusal = element("p", {}, `This picture cannot be read: ${image.reason}. Press Enter to skip it.`);
  byId("stage").replaceChildren(image.isUnreadable ? refusal : image);
  byId("file-name").textContent = current.name;
  byId("note").textContent = noteOn(current);
  byId("note").className = current.is_random ? "random" : "";
  byId("skip").firstChild.textContent = canSkip() ? "Skip" : "Next";

  const later = pictures().slice(placeOf(current) + 1).map((picture) => picture.id);
  const wanted = [current.id, ...later, ...state.upcoming].slice(0, PRELOADED + 1);
  for (const id of largePictures.keys()) {
    if (!wanted.includes(id)) largePictures.delete(id);
  }
  wanted.forEach(largePicture);
}

function noteOn(picture) {
  const spell = (names) => (names.length ? names.join(", ") : "none");
  if (view === "check" && picture.answer) {
    const doubts = picture.suggestions.flatMap((suggestion, place) => {
      const given = picture.answer.labels[place];
      const differs = given && suggestion?.names && spell(given.toSorted()) !== spell(suggestion.names.toSorted());
      return differs ? [`“${spell(suggestion.names)}” rather than “${spell(given)}”`] : [];
    });
    if (doubts.length) return `The model would say ${doubts.join(", and ")}. Correct the label, or confirm it.`;
  }
  if (picture.answer) return `This picture is ${picture.answer.status}. You can change its answer.`;
  if (picture.is_random) return "Drawn at random, to measure the accuracy. So there is no suggestion: say what you see.";
  if (picture.suggestions.some(Boolean)) return "The model’s suggestion is filled in. Confirm or correct it.";
  return "There is no suggestion yet. Choose a name, and confirm it.";
}

function renderStrip() {
  const buttons = pictures().map((picture) => {
    if (!thumbnails.has(picture.id)) {
      const image = element("img", { src: `pictures/${picture.id}/small`, alt: "" });
      thumbnails.set(picture.id, element("button", { title: picture.name, tabIndex: -1 }, image));
    }
    const button = thumbnails.get(picture.id);
    button.onclick = () => enqueue(() => show(picture, true));
    button.ariaCurrent = picture.id === current.id;
    if (isDone(picture)) button.dataset.mark = picture.answer.status === "skipped" ? "–" : "✓";
    else delete button.dataset.mark;
    return button;
  });
  byId("strip").className = view === "find" ? "large" : "";
  byId("strip").replaceChildren(...buttons);
  const shown = thumbnails.get(current.id);
  if (shown) byId("strip").scrollLeft = shown.offsetLeft - byId("strip").clientWidth / 2;
  const heading = { label: `Batch ${state.batch_number}`, check: "Likely wrong", find: "Best matches" }[view];
  const place = placeOf(current) + 1;
  byId("position").textContent = place ? `${heading} · picture ${place} of ${buttons.length}` : "";
}

// Everything around the editor

function renderFrame() {
  document.title = `${state.title} · czsl label`;
  byId("title").textContent = state.title;
  for (const button of document.querySelectorAll("nav button")) button.ariaCurrent = button.dataset.view === view;
  byId("suspect-count").textContent = state.suspects.length;
  byId("suspect-count").hidden = !state.suspects.length;
  const labelled = element("b", {}, state.labelled.toLocaleString("en"));
  byId("saved").replaceChildren(labelled, ` of ${state.pictures.toLocaleString("en")} labelled and saved`);
  byId("saved").title = state.table;
  renderAccuracy();

  byId("editor").hidden = byId("keys").hidden = !current;
  byId("space-key").hidden = !editors.some((editor) => editor.isSet);
  byId("tab-key").hidden = editors.length < 2;
  byId("undo").disabled = !undoable.length;
  byId("search").hidden = view !== "find";
  byId("new-column").hidden = view !== "column";
  byId("ship").hidden = view !== "ship";
  byId("message").hidden = true;
  if (current) renderStrip();
  else if (view === "ship") renderShipping();
  else if (view !== "column") showMessage(...emptyMessage());
  if (view === "find") renderRareNames();

  byId("notices").hidden = !state.notices.length;
  byId("notices").firstChild.textContent = counted(state.notices.length, "warning");
  byId("notices").lastChild.replaceChildren(...state.notices.map((notice) => element("li", {}, notice)));
}

function emptyMessage() {
  if (view === "find") {
    const text = "Search the pictures that have no label yet. Those that you label here do not count towards the accuracy.";
    return [hits ? "Search again" : "Find examples of a rare name", text];
  }
  if (state.is_fitting) return ["Fitting the model…", state.progress || "This takes a moment."];
  if (state.failure) return ["Your labels are kept", `But ${state.failure}. Start czsl label again.`];
  if (view === "check") {
    const sentences = [
      "After each batch, the labels that the model doubts appear here.",
      "The accuracy is measured on the random pictures and on any table that you brought, so their labels are left out.",
      "To check such a table, run czsl data audit on it.",
    ];
    return ["No label to check", sentences.join(" ")];
  }
  return ["Every picture is labelled or skipped", "Open Ship to save the model."];
}

function showMessage(heading, text) {
  byId("editor").hidden = true;
  byId("message").hidden = false;
  byId("message").querySelector("h2").textContent = heading;
  byId("message").querySelector("p").textContent = text;
}

function scale(low, high, mark) {
  const range = element("span");
  Object.assign(range.style, { left: `${low}%`, right: `${100 - high}%` });
  const bar = element("div", { className: "scale" }, range);
  if (mark !== undefined) bar.appendChild(element("i")).style.left = `${mark}%`;
  return bar;
}

const intervalText = ([low, high]) => `${Math.round(low)}–${Math.round(high)}%`;

function renderAccuracy() {
  const latest = state.accuracies.at(-1);
  if (latest) {
    const figure = element("b", {}, `${Math.round(latest.value)}% right`);
    const text = ` (${intervalText(latest.interval)}), on ${counted(latest.pictures, "random picture")}`;
    byId("accuracy").replaceChildren(figure, text, scale(...latest.interval, latest.value));
    byId("accuracy").title = `The share of pictures that get ${latest.headers.join(" and ")} right, with its 95% interval`;
  } else if (state.labelled + state.labels_needed > state.pictures) {
    byId("accuracy").replaceChildren("These are too few pictures to measure an accuracy");
  } else if (state.labels_needed) {
    const share = (100 * state.labelled) / (state.labelled + state.labels_needed);
    byId("accuracy").replaceChildren(`About ${counted(state.labels_needed, "more label")} will give an accuracy`, scale(0, share));
  } else {
    byId("accuracy").replaceChildren(state.is_fitting ? "Measuring the accuracy…" : "");
  }
}

function renderRareNames() {
  const buttons = state.rare_names.slice(0, RARE_NAMES_SHOWN).map(([name, count]) => {
    const onclick = () => enqueue(() => search(name));
    return element("button", { type: "button", className: "link", onclick }, `${name} (${count})`);
  });
  byId("rare").replaceChildren("Fewest labels:", ...buttons);
}

function renderShipping() {
  const { shipping } = state;
  byId("ship-summary").textContent = `${counted(state.labelled, "label")} so far, in ${state.table}.`;
  const rows = state.accuracies.map(({ labels, value, interval }) => {
    const cells = [counted(labels, "label"), scale(...interval, value), `${Math.round(value)}% (${intervalText(interval)})`];
    return element("tr", {}, ...cells.map((cell) => element("td", {}, cell)));
  });
  byId("history").hidden = !rows.length;
  byId("history").tBodies[0].replaceChildren(...rows);
  byId("ship-command").textContent = shipping.command;
  byId("ship-start").disabled = shipping.is_running;
  byId("ship-progress").hidden = !shipping.is_running;
  byId("ship-log").hidden = !shipping.lines.length || Boolean(shipping.model);
  byId("ship-log").textContent = shipping.lines.join("\n");
  const isNewModel = shipping.model && shipping.model !== byId("ship-model").textContent;
  byId("shipped").hidden = !shipping.model;
  byId("ship-model").textContent = shipping.model;
  byId("ship-promise").textContent = shipping.promise.replaceAll("`", "");
  byId("ship-next").textContent = shipping.predict_command;
  if (isNewModel) byId("shipped").scrollIntoView({ block: "nearest" });
}

function onSubmit(id, action) {
  byId(id).addEventListener("submit", (event) => {
    event.preventDefault();
    enqueue(() => action(event.target));
  });
}

onSubmit("search", () => search(byId("query").value));
onSubmit("new-column", async (form) => {
  const { header, kind, names } = Object.fromEntries(new FormData(form));
  state = (await call("column", { header, kind, names: names.split("\n") })).state;
  form.reset();
  hits = null;
  undoable.length = 0;
  updateEditors();
  openView("label");
});
for (const button of document.querySelectorAll("[data-view]")) {
  button.addEventListener("click", () => enqueue(() => openView(button.dataset.view)));
}
for (const [id, action] of Object.entries({ confirm: confirmPicture, skip: skipPicture, undo })) {
  byId(id).addEventListener("click", () => enqueue(() => current && action()));
}
byId("ship-start").addEventListener("click", () => enqueue(async () => receive((await call("ship", {})).state)));
document.addEventListener("keydown", onKeyDown);
poll();

// The designer's page: joins the editor to the board, the panels and the buttons.

import { Board } from "./board.js";
import { Drafts } from "./drafts.js";
import { Editor } from "./editor.js";
import * as edits from "./edits.js";
import { exportFile, readFile } from "./files.js";
import { MAX_STATES, arrange } from "./layout.js";
import { edgesOf, listOf, stateOf, statesOf } from "./model.js";
import { Panels } from "./panels.js";
import { Publisher } from "./publishing.js";
import { request, tell } from "./server.js";
import { byId, parse, randomId } from "./tools.js";

const TYPING_MILLISECONDS = 120; // A large drawing is not made again for each keystroke.
const EXPORT_PATIENCE_MILLISECONDS = 1500; // For the coordinator to read the text. Export also works without it.

const opened = parse(byId("designer").dataset.opened);
const editor = new Editor(opened, byId("designer").dataset.validate, refresh);
const drafts = new Drafts(editor, opened);
const panels = new Panels(editor, (name) => reveal(name, true));
const publisher = new Publisher(editor, mayPublish, (address) => (drafts.finish(), location.assign(address)));
const board = new Board(byId("canvas"), {
  select: (name, field) => editor.select(name, field),
  move: (name, to) => editor.edit((definition) => edits.moveState(definition, editor.anchors, name, to)),
  remove() {
    const { selected, selectedField } = editor;
    if (selectedField) editor.edit((definition) => edits.removeEdge(definition.States[selected], selectedField), { select: null });
    else if (selected !== null) editor.edit((definition) => edits.removeState(definition, selected));
  },
  connect(source, kind, target) {
    editor.edit((definition) => edits.connect(definition.States[source], kind, target));
    if (kind === "choice") panels.focus(`Choices.${listOf(stateOf(editor.definition, source).Choices).length - 1}.Expression`);
  },
});
let drawn = {};
let drawingTimer, warningsShown;
let isAnotherDrawing = false;

function reveal(name, isReadable) {
  const box = board.canvas.arranged.boxes.get(name);
  if (box) board.canvas.reveal(box, isReadable);
}

function mayPublish() {
  return editor.isRead && !editor.faults.length && (!editor.verdict.warnings.length || byId("go-ahead").checked);
}

function redraw() {
  const { definition, selected } = editor;
  if (definition !== drawn.definition) {
    if (isAnotherDrawing) board.canvas.reset();
    const isRenamed = !board.canvas.arranged?.boxes.has(selected) && !stateOf(definition, drawn.selected);
    board.show(arrange(definition, editor.anchors), Object.keys(statesOf(definition)).length > MAX_STATES, selected, isRenamed ? drawn.selected : selected);
    isAnotherDrawing = false;
  }
  drawn.definition = definition;
  markBoard();
}

function markBoard() {
  const { selected, verdict } = editor;
  drawn.selected = selected;
  const tones = [...verdict.warnings.map(({ state }) => [state, "warn"]), ...editor.faults.map(({ state }) => [state, "bad"])];
  board.mark(selected, editor.selectedField, new Map(tones));
}

function refresh(reason) {
  const { verdict, isChecked } = editor;
  if (reason === "selection") return markBoard(), panels.showSelection();
  if (reason !== "verdict") drafts.save();
  clearTimeout(drawingTimer);
  if (reason === "typing") drawingTimer = setTimeout(redraw, TYPING_MILLISECONDS);
  else redraw();
  if (reason === "draft") panels.fill();
  panels.markFields();
  panels.listFaults();

  // A go-ahead holds only for the warnings that were shown when it was given.
  const warnings = JSON.stringify(verdict.warnings);
  if (warnings !== warningsShown) byId("go-ahead").checked = false;
  warningsShown = warnings;
  byId("go-ahead").parentElement.hidden = !verdict.warnings.length || byId("publish").hidden;
  byId("publish").disabled = !mayPublish();
  byId("undo").disabled = !editor.past.length;
  byId("redo").disabled = !editor.future.length;
  byId("unpublished").hidden = byId("discard").hidden = !editor.isChanged;
  byId("designer").ariaBusy = String(!isChecked);
  byId("designer").classList.toggle("unreadable", !editor.isRead && isChecked);
  for (const control of document.querySelectorAll("#state, #machine, #adding, #arrange")) control.inert = !editor.isRead;
}

function add(type) {
  const { definition, selected, selectedField } = editor;
  const name = edits.freeName(definition, type);
  const edge = edgesOf(definition).find(({ source, field }) => source === selected && field === selectedField);
  editor.anchors.set(name, selected);
  editor.edit((changed) => edits.addState(changed, name, type, edge), { select: name });
  reveal(name, true);
  panels.focus("State name").select();
}

async function open(input) {
  const text = input.files.length ? await readFile(input.files[0]) : null;
  input.value = "";
  if (text === null) return;
  isAnotherDrawing = true;
  editor.update({ text, definition: null, unread: [] }, null, null);
}

async function save() {
  await Promise.race([editor.checked(), new Promise((resolve) => setTimeout(resolve, EXPORT_PATIENCE_MILLISECONDS))]);
  exportFile(editor);
}

async function run(form) {
  const question = `Your changes are not published. The instance will run version ${opened.version} without them, and call the real services. Start it?`;
  if (editor.isChanged && !confirm(question)) return;
  const body = { id: form.elements.transaction.value, input: form.elements.input.value, version: opened.version };
  const answer = await request(form.dataset.url, body).catch((failure) => tell("run", "bad", ...failure.parts));
  if (answer) location.assign(answer.location);
}

// One history serves the drawing, the forms and the text. Boxes that are no part of the draft keep their own.
function travel(event) {
  const key = event.key?.toLowerCase();
  if (!(event.ctrlKey || event.metaKey) || event.altKey || (key !== "z" && key !== "y") || event.target.closest("#run, dialog, [type=search]")) return;
  event.preventDefault();
  if (key === "y" || event.shiftKey) editor.redo();
  else editor.undo();
}

function on(selector, type, listener) {
  for (const element of document.querySelectorAll(selector)) element.addEventListener(type, () => listener(element));
}

addEventListener("keydown", travel);
on("[data-add]", "click", (button) => add(button.dataset.add));
on("#undo", "click", () => editor.undo());
on("#redo", "click", () => editor.redo());
on("#discard", "click", () => (editor.revert(), tell("restored", "plain", "The changes are discarded. Undo brings them back.")));
on("#arrange", "click", () => (board.canvas.reset(), (drawn = {}), editor.edit(edits.clearLayout)));
on("#widen", "click", (button) => (button.ariaPressed = String(byId("designer").classList.toggle("widened"))));
on("#file", "change", open);
on("#export", "click", save);
on("#go-ahead", "change", () => refresh("verdict"));
on("#publish", "click", () => publisher.review());
on("#run", "submit", run);
byId("run")?.elements.transaction.setAttribute("value", `run-${randomId()}`);

drafts.resume();
isAnotherDrawing = !editor.isRead; // A restored draft is drawn once the coordinator has read it.

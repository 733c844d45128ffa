// Draws the board, and turns clicks into one of the legal moves. The server says which cells each move concerns.

import { $, make, once, percent } from "./elements.js";

const SEAT_COLOURS = ["#1d2026", "#fdfdf8", "#d9482f", "#2f6fd0", "#e3b505", "#8e5bc4", "#19a08c", "#e58ab5", "#8a5a33", "#8fbf3f"];
const OTHER_COLOURS = ["#7c828b", "#b0623a", "#4a7fa8", "#8a6bb0", "#4f8f5f", "#a8506e"];
const MARGIN = 0.6, HEX_PITCH = Math.sqrt(3) / 2; // In cells.
let cells = [], drawn = "", picked = [], hovered = -1, current;

const isLight = (colour) => /^#[d-f].[b-f]/i.test(colour);

export function paint(piece, colour, glyph) {
  piece.textContent = glyph;
  Object.assign(piece.style, { background: colour, color: isLight(colour) ? "#1d2026" : "#fff" });
}

export const seatColour = (lineup, seat) => lineup.colours[seat] ?? SEAT_COLOURS[seat % SEAT_COLOURS.length];
export const glyphsOf = (board, seat) => [...new Set(board.glyphs.filter((glyph, kind) => glyph && board.owners[kind] === seat))];

// The cells outlive a move, so that the keyboard's focus does too.
function build({ rows, axes: [letters, numbers], slant, drops }) {
  const isHex = Math.abs(slant) === 0.5, pitch = isHex ? HEX_PITCH : 1, lean = slant * (rows.length - 1);
  const width = rows[0].length + Math.abs(lean) + 2 * MARGIN, height = (rows.length - 1) * pitch + 1 + 2 * MARGIN;
  const put = (element, row, column) => {
    const [x, y] = [MARGIN + column + slant * row - Math.min(0, lean), MARGIN + row * pitch];
    Object.assign(element.style, { left: `${(100 * x) / width}%`, top: `${(100 * y) / height}%` });
    return element;
  };
  const label = (text, row, column) => put(make("span", { className: "axis" }, `${text}`), row, column);
  [cells, hovered] = [[], -1];
  const buttons = rows.flatMap((own, row) =>
    own.map((cell, column) => {
      const button = make("button", { className: "cell", onclick: once(() => pick(cell)) }, make("span"));
      Object.assign(button.dataset, { place: letters[column] + numbers[row], column });
      button.onpointerenter = button.onpointerleave = (event) => aim(event.type === "pointerenter" ? cell : -1);
      return (cells[cell] = put(button, row, column));
    }),
  );
  const across = letters.map((letter, column) => label(drops ? column + 1 : letter, isHex ? -0.95 : -0.8, column));
  $("board").className = isHex ? "hex" : drops ? "drops" : "square";
  $("board").style.setProperty("--across", width);
  $("board").style.setProperty("--down", height);
  $("board").replaceChildren(...buttons, ...across, ...(drops ? [] : numbers.map((number, row) => label(number, row, -0.8))));
}

const isSame = (one, other) => (current.board.drops ? cells[one].dataset.column === cells[other]?.dataset.column : one === other);
const startingWith = (clicks) => current.moves.filter(([, , path]) => clicks.every((cell, step) => step < path.length && isSame(path[step], cell)));

function aim(cell) {
  hovered = cell;
  const paths = current.board.drops && cell >= 0 ? startingWith([cell]).map(([, , path]) => path[0]) : [];
  cells.forEach((button, index) => button.classList.toggle("aimed", paths.some((each) => isSame(each, index))));
}

// A click plays only when it leaves a single move, and has named all of that move's cells.
// One that gives up a picked piece never plays, since it may have been meant as that piece's destination.
function pick(cell) {
  const isNext = startingWith([...picked, cell]).length > 0, isAnother = picked[0] !== cell && startingWith([cell]).length > 0;
  picked = isNext ? [...picked, cell] : isAnother ? [cell] : [];
  const [only, ...others] = picked.length ? startingWith(picked) : [];
  if (isNext && !others.length && only[2].length === picked.length) {
    picked = [];
    current.play(only[0]);
  }
  refresh();
}

function refresh() {
  const { board, lineup, odds, offer } = current, open = startingWith(picked);
  const next = open.filter(([, , path]) => path.length > picked.length);
  // Only a game that can be copied says where in its column a piece will land.
  const marked = (path) => (board.drops && !lineup.can_copy ? board.rows[0].find((top) => isSame(top, path[0])) : path[picked.length]);
  cells.forEach((button, cell) => {
    const kind = board.kinds[cell], owner = board.owners[kind] ?? -1, piece = button.firstChild;
    const isTaken = kind !== undefined && kind !== board.empty, isVoid = isTaken && kind === 0 && owner < 0;
    const leading = next.filter(([, , path]) => marked(path) === cell);
    const share = leading.reduce((sum, [action]) => sum + (odds.get(action) ?? 0), 0);
    const hint = leading.some(([action]) => odds.has(action)) ? percent(share) : "";
    const canClick = startingWith([...picked, cell]).length || startingWith([cell]).length;
    const states = { taken: isTaken, void: isVoid, neutral: owner < 0, open: leading.length, hinted: hint };
    Object.assign(states, { picked: picked.includes(cell), latest: board.last.includes(cell) });
    for (const [name, isOn] of Object.entries(states)) button.classList.toggle(name, !!isOn);
    const colour = owner >= 0 ? seatColour(lineup, owner) : OTHER_COLOURS[kind % OTHER_COLOURS.length];
    const glyph = owner < 0 || glyphsOf(board, owner).length > 1 ? board.glyphs[kind] : "";
    if (isTaken) paint(piece, colour, hint || glyph);
    else Object.assign(piece, { textContent: hint }).removeAttribute("style");
    const contents = !isTaken ? "empty" : owner >= 0 ? `seat ${lineup.seats[owner]} ${glyph}`.trim() : glyph;
    button.setAttribute("aria-label", `${button.dataset.place}, ${contents}`);
    button.setAttribute("aria-disabled", !canClick);
    Object.assign(button, { tabIndex: canClick ? 0 : -1, title: leading.map(([, name]) => name).join(", ") });
  });
  aim(hovered);
  offer(open.filter(([, , path]) => path.length === picked.length), picked.length > 0);
}

// `offer` is given the moves that need a button: those with no cells, or those that share the picked cells.
export function showBoard(screen, lineup, odds, play, offer) {
  const { board, moves } = screen;
  $("board").hidden = !board;
  if (!board) return offer(moves, false);
  const shape = JSON.stringify([board.rows, board.axes, board.slant, board.drops]), moment = `${screen.key} ${screen.turn}`;
  if (shape !== drawn) build(board);
  if (moment !== current?.moment) picked = [];
  [drawn, current] = [shape, { board, moves, lineup, odds, play, offer, moment }];
  refresh();
}

// The server holds the game. This page shows its screens, and sends moves and the passing of time.

import { glyphsOf, paint, seatColour, showBoard } from "./board.js";
import { DONE, showCards } from "./cards.js";
import { $, counted, make, once, percent, setText } from "./elements.js";

const pickers = [...document.querySelectorAll(".player")];
const KEYS = { ArrowLeft: "left", KeyA: "left", ArrowRight: "right", KeyD: "right", ArrowUp: "up", KeyW: "up", ArrowDown: "down" };
const PERSON = "", SEARCHES = [0, 25, 100, 400, 1600], REPLY_MS = 500, MOST_MS_BEHIND = 200, SLOW_MS = 2000;
const LOST = "The server no longer has your game: it was restarted, or too many tabs were open. This is a new game, and a new tally.";
const COMPILING = "Compiling… The first game after an install takes up to a minute to start, and later ones do not.";
const held = new Set(), tapped = new Set(); // A tap between two requests still counts.
let lineup, screen, paused = false, clock = 0, pending = 0, queue = Promise.resolve(), note = "", isWarm = false, hadFocus = false;

const hasPerson = () => screen.players[0] === null;
const isRealTime = () => hasPerson() && lineup.controls === "keys";
const takesTurns = () => hasPerson() && !isRealTime();
const signed = (value) => (value < 0 ? "\u2212" : "+") + Math.abs(value).toFixed(Number.isInteger(value) ? 0 : 2);
const seatsOf = (side) => lineup.seats.flatMap((_, seat) => (screen.sides?.[seat] === side ? [seat] : []));
const seatWords = (seats) => `seat${seats.length > 1 ? "s" : ""} ${seats.map((seat) => lineup.seats[seat]).join(", ")}`;

function nameOf(seat) {
  const name = screen.players[screen.sides[seat]], isShared = screen.sides.filter((side) => screen.players[side] === name).length > 1;
  return name === null ? "You" : isShared ? `${name} (${seatWords([seat])})` : name;
}

// A duplicated tab inherits this storage. Only a page that is being left marks its game as free to take over.
const recall = () => JSON.parse(sessionStorage.getItem("game") ?? "{}");
const remember = (more) => sessionStorage.setItem("game", JSON.stringify({ ...recall(), ...more }));

async function ask(path, body) {
  const post = body && { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const response = await fetch(path, post).catch(() => {
    throw new Error("The server does not answer. Start play.py again, and reload this page.");
  });
  const answer = await response.json();
  if (!response.ok) throw Object.assign(new Error(answer.error), { status: response.status });
  return answer;
}

// One request at a time, so that screens arrive in order.
function send(request, mayCompile = false) {
  pending++;
  const timer = mayCompile && !isWarm && setTimeout(() => setText($("note"), COMPILING), SLOW_MS);
  queue = queue.then(request).then(show).catch(fail).finally(() => {
    pending--;
    clearTimeout(timer);
    setText($("note"), note);
  });
}

function fail(error) {
  if (error.status === 404 && screen) return location.reload(); // The new server may offer another game.
  paused = true;
  if (screen) showPlayers(screen), showStatus();
  setText($("error"), error.message);
}

function startGame({ players, seat, search }) {
  send(async () => {
    const started = await ask("tables", { players, seat, search, after: screen?.key ?? "" });
    if (screen) note = "";
    paused = players[0] === null && lineup.controls === "keys";
    return started;
  }, !screen);
}

function act(body) {
  const { key, turn } = screen;
  [paused, note] = [false, ""];
  if (!pending) send(() => ask(`tables/${key}`, { turn, ...body }));
}

function show(next) {
  const isNew = screen?.key !== next.key;
  screen = next;
  if (isNew || takesTurns()) clock = performance.now();
  if (isNew) {
    remember({ key: screen.key, players: screen.players, seat: screen.seat, search: screen.search, isFree: false });
    showPlayers(screen);
    $("hinting").hidden = true;
  }
  setText($("error"), "");
  $("picture").hidden = !screen.picture;
  if (screen.picture) $("picture").src = screen.picture;
  showCards(screen, nameOf);
  showPosition();
  showSeats();
  showStatus();
  showHistory();
}

function showPosition() {
  const advice = $("hints").checked ? screen.advice : null, isDrawn = !!(screen.board || screen.picture || screen.cards);
  const odds = new Map(advice?.moves.map(([action, , share]) => [action, share]));
  showBoard(screen, lineup, odds, (action) => act({ action }), showButtons);
  $("table").hidden = !isDrawn;
  setText($("goal"), lineup.goal.trim().split(/\n\s*\n/)[0]);
  setText($("text"), screen.text.trimEnd() || (isDrawn ? "" : screen.numbers));
  $("text").className = screen.text.trim().includes("\n") ? "" : "sentence";
  setText($("numbers"), screen.numbers);
  $("observation").hidden = !screen.board;
  if (screen.advice) $("hinting").hidden = false;
  const opinions = screen.opinions.map((each) => showOpinion(each, each.player, "At its last move"));
  $("opinions").replaceChildren(...(advice ? [showOpinion(advice, "In your place", "How it would move now")] : []), ...opinions);
}

function showButtons(moves, isChoice) {
  const listed = lineup.controls === "list" ? moves : [];
  const buttons = listed.map(([action, name]) => {
    const isTwin = listed.filter(([, other]) => other === name).length > 1;
    return make("button", { onclick: once(() => act({ action })) }, isTwin ? `${name} (action ${action})` : name);
  });
  if (screen.result && takesTurns()) {
    buttons.push(make("button", { id: "again", onclick: once(() => startGame(screen)) }, screen.cards ? "Next hand" : "Play again"));
  }
  // The keyboard's focus waits out the opponent's turn, and comes back to the first button.
  hadFocus = $("moves").contains(document.activeElement) || (hadFocus && document.activeElement === document.body);
  const question = isChoice && buttons.length ? [make("p", {}, "Which move?")] : [];
  $("moves").replaceChildren(...question, ...buttons);
  $("moves").hidden = !buttons.length && !(takesTurns() && !screen.board);
  if (hadFocus) buttons[0]?.focus({ preventScroll: true });
}

function showHistory() {
  const lines = screen.history.map(([seat, name]) => {
    const words = name === null ? " moved" : screen.cards && DONE[name] ? ` ${DONE[name]}` : `: ${name}`;
    return make("li", {}, make("b", {}, nameOf(seat)), words);
  });
  $("record").hidden = lineup.controls !== "list";
  $("history").replaceChildren(...lines);
  $("history").scrollTop = $("history").scrollHeight;
}

const seriesOf = (name) => lineup.series.find((names) => names.includes(name)) ?? [];

function showPlayers({ players, search }) {
  pickers.forEach((picker, side) => {
    const name = players[side], series = seriesOf(name), slider = picker.querySelector("input");
    picker.querySelector("select").value = name ?? PERSON;
    Object.assign(slider, { hidden: series.length < 2, max: series.length - 1, value: series.indexOf(name) });
    slider.oninput = () => (picker.querySelector("select").value = series[slider.value]);
  });
  Object.assign($("search"), { value: search, hidden: !lineup.can_copy || !players.some((name) => seriesOf(name).length) });
}

function showSeats() {
  pickers.forEach((picker, side) => {
    const name = screen.players[side], series = seriesOf(name), seats = seatsOf(side), { board } = screen;
    const glyphs = board ? glyphsOf(board, seats[0]) : [], piece = picker.querySelector(".piece");
    piece.hidden = !(board ? glyphs.length : lineup.colours.length);
    paint(piece, seatColour(lineup, seats[0]), glyphs.length === 1 ? glyphs[0].replace(/[-\d.]/g, "") : "");
    const pieces = glyphs.length ? [counted(board.kinds.filter((kind) => seats.includes(board.owners[kind])).length, "piece")] : [];
    const place = series.length > 1 ? [`checkpoint ${series.indexOf(name) + 1} of ${series.length}`] : [];
    picker.querySelector(".seats").textContent = [seatWords(seats).replace("s", "S"), ...pieces, ...place].join(", ");
  });
}

function resultText() {
  const [outcome, score] = screen.result, [first, second] = screen.players;
  const titled = (side) => `${screen.players[side]} (${seatWords(seatsOf(side))})`;
  if (screen.cards && hasPerson()) return score ? `You ${score > 0 ? "won" : "lost"} ${counted(Math.abs(score), "chip")}.` : "A draw.";
  const winner = hasPerson() ? (outcome > 0 ? "You won." : `You lost to ${second}.`) : `${titled(outcome > 0 ? 0 : 1)} won.`;
  const points = score === outcome ? "" : ` ${first === null ? "Your score" : `The score of ${titled(0)}`} is ${signed(score)}.`;
  return (outcome ? winner : "A draw.") + points + (screen.board && screen.is_stale ? " The board is from before the end." : "");
}

function statusText() {
  if (screen.result) return resultText();
  if (isRealTime()) {
    if (document.activeElement.matches("input[type=range]")) return "The arrows move the slider. Press Escape to play.";
    return `${paused ? "Press a key to play. " : ""}Move with \u2190 and \u2192, and jump with \u2191.`;
  }
  if (!hasPerson()) return paused ? "Paused." : "Playing.";
  if (!screen.moves.length) return `${screen.players[1]} is moving.`;
  const clicks = Math.max(...screen.moves.map(([, , path]) => path.length));
  const how = ["", screen.board?.drops ? " Click a column." : " Click a marked cell.", " Click a piece, and then where it goes."];
  const owed = screen.cards ? Math.max(...screen.cards.stakes) - screen.cards.stakes[screen.seat] : 0;
  if (owed) return `Your move. It costs ${counted(owed, "chip")} to call.`;
  return `Your move.${screen.board && !clicks ? " Choose one of the buttons." : how[clicks]}`;
}

function showStatus() {
  const [wins, draws, losses] = screen.results;
  setText($("status"), statusText());
  $("status").className = screen.result ? "over" : "";
  $("wins").textContent = `${wins} : ${losses}`;
  $("draws").textContent = screen.cards ? `${signed(screen.total)} in chips` : draws ? `${draws} drawn` : "games won";
  Object.assign($("pause"), { hidden: !!screen.result || takesTurns(), textContent: paused ? "Play" : "Pause" });
  $("back").hidden = !(lineup.can_copy && hasPerson());
  $("back").setAttribute("aria-disabled", !screen.can_take_back);
}

function showOpinion({ value, is_scaled, moves, chosen }, title, when) {
  const rows = moves.map(([action, name, share]) => {
    const bar = make("i");
    bar.style.width = percent(share);
    const className = action === chosen ? "move chosen" : "move";
    return make("div", { className, title: name }, make("span", {}, name), bar, make("span", {}, percent(share)));
  });
  const words = `${when}. Value: ${signed(value)}${is_scaled ? ", in training units" : ""}.`;
  return make("section", {}, make("h2", {}, title), make("p", { className: "note" }, words), ...rows);
}

// Ticks follow the clock, so a slow frame does not slow the game down.
function passTime(now) {
  requestAnimationFrame(passTime);
  if (!screen || paused || screen.result) return void (clock = now);
  if (pending || (screen.moves.length && !isRealTime())) return;
  const tickMs = takesTurns() ? REPLY_MS : 1000 / lineup.ticks_a_second;
  clock = Math.max(clock, now - tickMs - MOST_MS_BEHIND);
  const due = Math.floor((now - clock) / tickMs);
  if (due < 1) return;
  clock += due * tickMs;
  const { key, turn } = screen, body = { turn, ticks: takesTurns() ? 1000 : due, keys: [...held, ...tapped] };
  const thinks = screen.search || screen.players.some((name) => /^mcts/.test(name));
  tapped.clear();
  send(() => ask(`tables/${key}`, body).finally(() => (isWarm = true)), !thinks);
}

// In real time, a closed picker gives the arrows up to the game. A slider that the keyboard has reached keeps them.
function onKey(event) {
  const key = KEYS[event.code], isOthers = event.ctrlKey || event.metaKey || event.altKey || event.target.matches("input");
  if (event.repeat && event.key === "Enter") event.preventDefault(); // Held down, it would play move after move.
  if (event.type === "keyup") held.delete(key);
  else if (!screen || !isRealTime()) return;
  else if (event.key === "Escape") event.target.blur();
  else if (key && !isOthers) {
    event.preventDefault();
    if (event.target.matches("select")) event.target.blur();
    held.add(key);
    tapped.add(key);
    paused = false;
  }
}

function addControls(earlier) {
  const group = (label, names) => make("optgroup", { label }, ...names.map((name) => new Option(name, name)));
  const chosen = () => {
    const players = pickers.map((each) => each.querySelector("select").value || null), seat = screen?.seat ?? 0;
    return { players, seat, search: Number($("search").value) };
  };
  pickers.forEach((picker, side) => {
    const select = picker.querySelector("select"), slider = picker.querySelector("input");
    if (side === 0 && lineup.controls) select.append(new Option("You", PERSON));
    if (lineup.series.length) select.append(group("Checkpoints", lineup.series.flat()));
    select.append(group("Bots", lineup.bots));
    picker.onchange = () => startGame(chosen());
    slider.onpointerup = () => lineup.controls === "keys" && setTimeout(() => slider.blur());
    slider.onfocus = slider.onblur = () => screen && showStatus();
  });
  const searches = [...new Set([...SEARCHES, lineup.search, earlier.search ?? 0])].sort((one, other) => one - other);
  $("search").append(...searches.map((count) => new Option(count ? `Search ${count}` : "No search", count)));
  $("rematch").onclick = once(() => startGame(chosen()));
  $("swap").onclick = once(() => screen && startGame({ ...screen, seat: (screen.seat + 1) % (hasPerson() ? lineup.seats.length : 2) }));
  $("pause").onclick = () => ((paused = !paused), showStatus());
  $("back").onclick = () => screen.can_take_back && send(() => ask(`tables/${screen.key}`, { turn: screen.turn, take_back: true }));
  $("hints").onchange = showPosition;
  onkeydown = onkeyup = onKey;
  onblur = () => held.clear();
  onpagehide = () => screen && remember({ isFree: true, paused });
  onpageshow = (event) => event.persisted && remember({ isFree: false });
}

async function open() {
  lineup = await ask("lineup");
  document.title = $("title").textContent = lineup.game;
  const earlier = recall(), known = [null, ...lineup.series.flat(), ...lineup.bots];
  const isOnOffer = earlier.game === lineup.game && earlier.players?.every((name) => known.includes(name));
  const match = isOnOffer ? earlier : { players: lineup.first_match, seat: 0, search: lineup.search };
  remember({ game: lineup.game });
  addControls(earlier);
  showPlayers(match);
  requestAnimationFrame(passTime);
  if (earlier.key && (earlier.isFree || document.wasDiscarded)) {
    const found = await ask(`tables/${earlier.key}`).catch((error) => (error.status === 404 ? null : Promise.reject(error)));
    if (found) {
      paused = found.players[0] === null ? lineup.controls === "keys" : !!earlier.paused;
      return show(found);
    }
    note = LOST + (isOnOffer ? "" : " Your players are no longer on offer.");
  }
  startGame(match);
}

open().catch(fail);

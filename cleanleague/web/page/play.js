// The server holds the game. This page shows its screens, and sends moves and the passing of time.
// Names come from files, so they are only ever set as text.

const $ = (id) => document.getElementById(id);
const pickers = [...document.querySelectorAll(".player")];
const KEYS = { ArrowLeft: "left", KeyA: "left", ArrowRight: "right", KeyD: "right", ArrowUp: "up", KeyW: "up" };
const PERSON = "", REPLY_MS = 350, MOST_MS_BEHIND = 200;
const held = new Set(), tapped = new Set(); // A tap between two requests still counts.
let lineup, screen, latestCell, paused = false, clock = 0, pending = 0, queue = Promise.resolve();

const hasPerson = () => screen.players[0] === null;
const isRealTime = () => hasPerson() && lineup.controls === "keys";
const percent = (share) => `${Math.round(100 * share)}%`;
const signed = (value) => (value < 0 ? "\u2212" : "+") + Math.abs(value).toFixed(Number.isInteger(value) ? 0 : 2);

function make(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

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
function send(request) {
  pending++;
  queue = queue.then(request).then(show).catch(fail).finally(() => pending--);
}

function fail(error) {
  if (error.status === 404 && screen) return startGame(screen.players, screen.seat);
  paused = true;
  if (screen) showStatus();
  Object.assign($("error"), { hidden: false, textContent: error.message });
}

function startGame(players, seat) {
  send(async () => {
    const started = await ask("tables", { players, seat, after: screen?.key ?? "" });
    paused = players[0] === null && lineup.controls === "keys";
    return started;
  });
  if (lineup.controls === "keys") document.activeElement.blur(); // Or the arrow keys would go on changing a picker.
}

function move(action) {
  const { key, turn } = screen;
  paused = false;
  if (!pending) send(() => ask(`tables/${key}`, { turn, action }));
}

function show(next) {
  const before = screen?.key === next.key ? screen : null;
  screen = next;
  sessionStorage.setItem("table", screen.key);
  if (!before || (hasPerson() && !isRealTime())) clock = performance.now();
  if (!before) showPlayers();
  $("error").hidden = true;
  $("picture").hidden = !screen.picture;
  if (screen.picture) $("picture").src = screen.picture;
  Object.assign($("text"), { hidden: !screen.text, textContent: screen.text });
  const listed = lineup.controls === "list" ? screen.moves : [];
  $("moves").hidden = !listed.length;
  $("moves").replaceChildren(...listed.map(([action, name]) => make("button", { onclick: () => move(action) }, name)));
  showBoard(before);
  showStatus();
  const opinions = screen.opinions.map((each) => showOpinion(each, each.player, "At its last move"));
  if (screen.advice) {
    opinions.push(showOpinion({ ...screen.advice, moves: [] }, "In your place", "The board shows how it would move now"));
  }
  $("opinions").replaceChildren(...opinions);
}

function showPlayers() {
  pickers.forEach((picker, side) => {
    const name = screen.players[side], series = lineup.series.find((names) => names.includes(name)) ?? [];
    const seats = lineup.seats.flatMap((_, seat) => (screen.sides[seat] === side ? [seat] : []));
    const [colour, slider] = [picker.querySelector(".colour"), picker.querySelector("input")];
    picker.querySelector("select").value = name ?? PERSON;
    Object.assign(slider, { hidden: series.length < 2, max: series.length - 1, value: series.indexOf(name) });
    slider.oninput = () => (picker.querySelector("select").value = series[slider.value]);
    colour.hidden = !lineup.colours.length;
    colour.style.background = lineup.colours[seats[0]] ?? "";
    const place = series.length > 1 ? `, checkpoint ${series.indexOf(name) + 1} of ${series.length}` : "";
    const names = seats.map((seat) => lineup.seats[seat]).join(", ");
    picker.querySelector(".seats").textContent = `Seat${seats.length > 1 ? "s" : ""} ${names}${place}`;
  });
}

function statusText() {
  const [first, second] = [screen.players[0] ?? "You", screen.players[1]];
  if (screen.result) {
    const [outcome, score] = screen.result, lost = hasPerson() ? `You lost to ${second}.` : `${second} won.`;
    const points = ` ${hasPerson() ? "Your score" : `The score of ${first}`} is ${signed(score)}.`;
    return (outcome > 0 ? `${first} won.` : outcome < 0 ? lost : "A draw.") + (score === outcome ? "" : points);
  }
  if (isRealTime()) return `${paused ? "Press a key to play. " : ""}Move with \u2190 and \u2192, and jump with \u2191.`;
  if (hasPerson()) return screen.moves.length ? "Your move." : `${second} is moving.`;
  return paused ? "Paused." : "Playing.";
}

function showStatus() {
  const [wins, draws, losses] = screen.results, takesTurns = hasPerson() && !isRealTime();
  Object.assign($("status"), { textContent: statusText(), className: screen.result ? "over" : "" });
  $("wins").textContent = `${wins} : ${losses}`;
  $("draws").textContent = draws ? `${draws} drawn` : "games won";
  Object.assign($("pause"), { hidden: !!screen.result || takesTurns, textContent: paused ? "Play" : "Pause" });
}

function showBoard(before) {
  $("board").hidden = !screen.cells;
  if (!screen.cells) return;
  const cells = screen.cells.flat(), width = screen.cells[0].length, byColumn = lineup.controls === "columns";
  const added = cells.flatMap((seat, index) => (before && seat !== before.cells.flat()[index] ? [index] : []));
  const changed = added.find((index) => cells[index] !== screen.seat) ?? added[0] ?? -1; // A bot replies at once.
  latestCell = before && changed < 0 ? latestCell : changed;
  const names = new Map(screen.moves), odds = new Map(screen.advice?.moves.map(([action, , share]) => [action, share]));
  const landing = (index) => (byColumn ? cells.findLastIndex((seat, at) => seat < 0 && at % width === index % width) : index);
  const buttons = cells.map((seat, index) => {
    const action = byColumn ? index % width : index, hasOdds = landing(index) === index && odds.has(action);
    const button = make("button", { disabled: !names.has(action), onclick: () => move(action) });
    button.ariaLabel = names.get(action) ?? (seat < 0 ? "empty" : `seat ${seat}`);
    button.textContent = seat >= 0 ? (byColumn ? "" : "XO"[seat]) : hasOdds ? percent(odds.get(action)) : "";
    button.className = `${seat >= 0 ? "taken" : ""} ${index === latestCell ? "latest" : ""}`;
    button.style.background = lineup.colours[seat] ?? "";
    button.onpointerenter = button.onpointerleave = (event) =>
      buttons[landing(index)]?.classList.toggle("aimed", names.has(action) && event.type === "pointerenter");
    return button;
  });
  $("board").className = byColumn ? "columns" : "cells";
  $("board").style.gridTemplateColumns = `repeat(${width}, 1fr)`;
  $("board").replaceChildren(...buttons);
}

function showOpinion({ value, is_scaled, moves, chosen }, title, when) {
  const rows = moves.map(([action, name, share]) => {
    const bar = make("i");
    bar.style.width = percent(share);
    const className = action === chosen ? "move chosen" : "move";
    return make("div", { className, title: name }, make("span", {}, name), bar, make("span", {}, percent(share)));
  });
  const note = `${when}. Value: ${signed(value)}${is_scaled ? ", in training units" : ""}.`;
  return make("section", {}, make("h2", {}, title), make("p", { className: "note" }, note), ...rows);
}

// Ticks follow the clock, so a slow frame does not slow the game down.
function passTime(now) {
  requestAnimationFrame(passTime);
  if (!screen || paused || screen.result) return void (clock = now);
  if (pending || (screen.moves.length && !isRealTime())) return;
  const takesTurns = hasPerson() && !isRealTime(), tickMs = takesTurns ? REPLY_MS : 1000 / lineup.ticks_a_second;
  clock = Math.max(clock, now - tickMs - MOST_MS_BEHIND);
  const due = Math.floor((now - clock) / tickMs);
  if (due < 1) return;
  clock += due * tickMs;
  const { key, turn } = screen, body = { turn, ticks: takesTurns ? 1000 : due, keys: [...held, ...tapped] };
  tapped.clear();
  send(() => ask(`tables/${key}`, body));
}

function onKey(event) {
  const key = KEYS[event.code], isOthers = event.ctrlKey || event.metaKey || event.altKey || event.target.matches("select, input");
  if (event.type === "keyup") held.delete(key);
  else if (key && screen && isRealTime() && !isOthers) {
    event.preventDefault();
    held.add(key);
    tapped.add(key);
    paused = false;
  }
}

async function open() {
  lineup = await ask("lineup");
  document.title = $("title").textContent = lineup.game;
  const group = (label, names) => make("optgroup", { label }, ...names.map((name) => new Option(name, name)));
  pickers.forEach((picker, side) => {
    const select = picker.querySelector("select");
    if (side === 0 && lineup.controls) select.append(new Option("You", PERSON));
    if (side === 1 || lineup.can_draw) {
      if (lineup.series.length) select.append(group("Checkpoints", lineup.series.flat()));
      select.append(group("Bots", lineup.bots));
    }
    picker.onchange = () => startGame(pickers.map((each) => each.querySelector("select").value || null), screen?.seat ?? 0);
  });
  $("rematch").onclick = () => startGame(screen?.players ?? lineup.first_match, screen?.seat ?? 0);
  $("swap").onclick = () => screen && startGame(screen.players, (screen.seat + 1) % (hasPerson() ? lineup.seats.length : 2));
  $("pause").onclick = () => ((paused = !paused), showStatus());
  onkeydown = onkeyup = onKey;
  onblur = () => held.clear();
  const key = sessionStorage.getItem("table"), earlier = key && (await ask(`tables/${key}`).catch(() => null));
  if (earlier) {
    paused = earlier.players[0] === null && lineup.controls === "keys";
    show(earlier);
  } else startGame(lineup.first_match, 0);
  requestAnimationFrame(passTime);
}

open().catch(fail);

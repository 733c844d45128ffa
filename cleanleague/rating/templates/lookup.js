// Shows one player's record against each opponent. Names only ever become text.
const { names, pairs, byScore, decimals } = JSON.parse(document.getElementById("records").textContent);
const [player, opponent] = document.querySelectorAll("#lookup select");
const even = byScore ? 0 : 0.5;
const figure = (value) => byScore ? (value < 0 ? "" : "+") + value.toFixed(decimals) : `${(100 * value).toFixed(1)}%`;

// A pair is stored once, as its first player sees it.
function seenBy(own, [first, second, wins, draws, losses, score, low, high]) {
  if (first === own) return { other: second, record: [wins, draws, losses], score, low, high };
  const flip = (value) => value === undefined ? value : 2 * even - value;
  return { other: first, record: [losses, draws, wins], score: flip(score), low: flip(high), high: flip(low) };
}

function show() {
  const own = Number(player.value), body = document.querySelector("#lookup tbody");
  const rows = pairs.filter(([first, second]) => first === own || second === own).map((pair) => seenBy(own, pair))
    .filter(({ other }) => opponent.value === "" || other === Number(opponent.value)).sort((a, b) => a.other - b.other);
  body.replaceChildren();
  for (const { other, record, score, low, high } of rows) {
    const verdict = score === undefined ? "no score" : low > even ? "wins" : high < even ? "loses" : "not settled";
    const interval = score === undefined ? "" : `${figure(score)} (${figure(low)}\u00a0to\u00a0${figure(high)})`;
    const row = body.insertRow();
    for (const text of [names[other], verdict, interval, record.join("\u2011")]) row.insertCell().textContent = text;
  }
  document.querySelector("#lookup [role=status]").textContent =
    rows.length ? `${names[own]} against ${rows.length} of the players:` : "No game between these players is on this page.";
}

names.forEach((name, number) => [player, opponent].forEach((list) => list.add(new Option(name, number))));
player.value = player.dataset.first;
player.onchange = opponent.onchange = show;
document.addEventListener("click", ({ target }) => {
  if (!target.dataset.player) return;
  [player.value, opponent.value] = [target.dataset.player, target.dataset.opponent ?? ""];
  show();
  document.getElementById("lookup").scrollIntoView();
  setTimeout(() => player.focus());
});
show();

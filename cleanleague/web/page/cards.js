// Draws a poker table. A card that the person may not see arrives as null.

import { $, counted, make } from "./elements.js";

export const DONE = { Check: "checked", Call: "called", Bet: "bet", Raise: "raised", Fold: "folded" };

function card(rank) {
  const face = rank === null ? "" : rank.length > 2 ? rank[0].toUpperCase() : rank;
  return make("span", { className: rank === null ? "card down" : "card", role: "img", ariaLabel: rank ?? "a hidden card" }, face);
}

export function showCards({ cards, seat, result, history }, nameOf) {
  $("cards").hidden = !cards;
  if (!cards) return;
  const row = (ranks, title, note) =>
    make("div", { className: "hand" }, ...ranks.map(card), make("div", {}, make("strong", {}, title), make("div", {}, note)));
  const hands = cards.hands.map((rank, each) => {
    const done = DONE[history.findLast(([mover]) => mover === each)?.[1]];
    return row([rank], done ? `${nameOf(each)} ${done}` : nameOf(each), `${counted(cards.stakes[each], "chip")} in the pot`);
  });
  const pot = cards.stakes.reduce((sum, stake) => sum + stake);
  const middle = row(cards.shared, `Pot: ${counted(pot, "chip")}`, cards.shared.length ? "The shared card" : "");
  const ruling = make("p", { id: "ruling", className: result ? "over" : "" }, cards.ruling);
  $("cards").replaceChildren(...hands.filter((_, each) => each !== seat), middle, hands[seat], ruling);
}

// Names and texts come from the user's files, so they are only ever set as text.

export const $ = (id) => document.getElementById(id);
export const percent = (share) => `${Math.round(100 * share)}%`;
export const counted = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;

export function make(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

// A live region is read out again whenever it is set, and a selection in it is lost.
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
  element.hidden = !text;
}

// The second click of a double-click would land on whatever the first one brought up.
export const once = (act) => (event) => event.detail < 2 && act();

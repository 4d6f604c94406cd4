// Small helpers for the page.

const TOAST_MILLISECONDS = 6000;

/** Listen on the whole document, so that it also holds for what arrives later. */
export function on(type, selector, handle) {
  document.addEventListener(type, (event) => {
    const element = event.target.closest?.(selector);
    if (element) handle(element, event);
  });
}

export function element(tag, properties = {}) {
  return Object.assign(document.createElement(tag), properties);
}

export function fade(message) {
  setTimeout(() => message.remove(), TOAST_MILLISECONDS);
}

export function toast(text) {
  const message = element("p", { textContent: text });
  document.getElementById("toasts").append(message);
  fade(message);
}

export function socketUrl(path) {
  return location.origin.replace(/^http/, "ws") + path;
}

/** Call back now, and whenever the page's sandbox has another state or placement. */
export function followSandbox(changed) {
  let known;
  function check() {
    const { state, generation, takesCalls } = document.getElementById("sandbox")?.dataset ?? {};
    if (known === `${state} ${generation}`) return;
    const isFirst = known === undefined;
    known = `${state} ${generation}`;
    changed(state, generation, { isFirst, takesCalls: Boolean(takesCalls) });
  }
  document.addEventListener("morphed", check);
  check();
}

// The menus, the theme and the small conveniences.

import { on, toast } from "./dom.js";

const YEAR_SECONDS = 365 * 86400;
const SCREEN_MARGIN = 8;
const root = document.documentElement;

on("click", "[data-toggle-theme]", () => {
  const present = root.dataset.theme || (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light");
  root.dataset.theme = present === "dark" ? "light" : "dark";
  document.cookie = `cubeweb-theme=${root.dataset.theme}; path=/; max-age=${YEAR_SECONDS}; samesite=lax`;
  document.dispatchEvent(new Event("themed"));
});

on("click", "[data-toggle-menu]", (button) => {
  button.ariaExpanded = button.ariaExpanded !== "true";
  if (button.ariaExpanded === "true") document.querySelector("#menu a").focus();
});

on("click", "[data-link]", (segment) => location.assign(segment.dataset.link));

on("click", "[data-copy]", async (button) => {
  const text = button.previousElementSibling;
  // Plain HTTP has no clipboard, but on loopback.
  if (!navigator.clipboard) return getSelection().selectAllChildren(text);
  await navigator.clipboard.writeText(text.textContent);
  toast(document.body.dataset.copied);
});

document.addEventListener("click", ({ target }) => {
  for (const menu of document.querySelectorAll(".menu[open]")) {
    if (!menu.firstElementChild.contains(target)) menu.open = false;
  }
});

// A menu hangs from its button's right edge, which on a phone may be near the left of the screen.
document.addEventListener("toggle", ({ target }) => {
  const list = target.matches(".menu[open]") && target.lastElementChild;
  if (!list) return;
  list.style.translate = "";
  list.style.translate = `${Math.max(0, SCREEN_MARGIN - list.getBoundingClientRect().left)}px`;
}, { capture: true });

document.addEventListener("keydown", (event) => {
  if (event.key === "Escape") {
    const opener = document.querySelector(".menu[open] > summary, [data-toggle-menu][aria-expanded=true]");
    opener?.click();
    opener?.focus();
  } else if (event.key === "/" && !event.target.closest("input, textarea, select, dialog")) {
    event.preventDefault();
    (document.querySelector("#filters [name=q]") ?? document.getElementById("find")).focus();
  }
});

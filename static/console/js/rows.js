// Adds and removes the rows of a list in a form.

import { on } from "./dom.js";

on("click", "[data-add-row]", (button) => {
  const blank = button.previousElementSibling;
  blank.before(blank.content.cloneNode(true));
  blank.previousElementSibling.querySelector("input, select").focus();
});

on("click", "[data-remove-row]", (button) => {
  const rows = button.closest("[data-rows]");
  button.closest(".row").remove();
  rows.querySelector("[data-add-row]").focus();
  rows.dispatchEvent(new Event("input", { bubbles: true }));
});

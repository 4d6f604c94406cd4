// The ticked rows of a list. The boxes turn autocomplete off, or Back would restore the ticks by position.

import { on } from "./dom.js";

const boxes = () => [...document.querySelectorAll("tbody [name=id]")];

export const chosen = () => boxes().filter((box) => box.checked).map((box) => box.value);

function count() {
  const bulk = document.getElementById("bulk");
  if (!bulk) return;
  const { length } = chosen();
  const output = bulk.querySelector("output");
  const text = length ? `${output.dataset.text} ${length}` : "";
  if (output.value !== text) output.value = text;
  for (const button of bulk.querySelectorAll("button")) button.disabled = !length;
  const all = document.getElementById("choose-all");
  if (all) Object.assign(all, { checked: length > 0, indeterminate: length > 0 && length < boxes().length });
}

function tickAll(checked) {
  for (const box of boxes()) box.checked = checked;
  count();
}

on("change", "#choose-all", (all) => tickAll(all.checked));
on("change", "tbody [name=id]", count);
document.addEventListener("morphed", count);
document.addEventListener("done", () => tickAll(false));
count();

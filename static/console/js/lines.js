// Numbers the lines of a box of code, and goes to the line that an error names.

import { element, on } from "./dom.js";

const PLACE = /\bYAML:(\d+)/;

function goTo(box, number) {
  const lines = box.value.split("\n");
  const start = lines.slice(0, number - 1).reduce((sum, line) => sum + line.length + 1, 0);
  box.setSelectionRange(start, start + (lines[number - 1]?.length ?? 0));
  box.scrollTop = (number - 1) * parseFloat(getComputedStyle(box).lineHeight) - box.clientHeight / 2;
}

function number(box) {
  const [frame, gutter] = [element("div", { className: "numbered" }), element("pre", { ariaHidden: "true" })];
  box.replaceWith(frame);
  frame.append(gutter, box);
  function draw() {
    gutter.textContent = box.value.split("\n").map((_, index) => index + 1).join("\n");
    gutter.scrollTop = box.scrollTop;
  }
  box.addEventListener("input", draw);
  box.addEventListener("scroll", () => (gutter.scrollTop = box.scrollTop));
  draw();
  const errors = [...frame.parentElement.querySelectorAll(".error p")].filter((it) => PLACE.test(it.textContent));
  for (const error of errors) {
    const link = element("button", { type: "button", className: "to-line", textContent: error.textContent });
    link.dataset.line = PLACE.exec(error.textContent)[1];
    error.replaceChildren(link);
  }
  if (errors.length) goTo(box, errors[0].firstChild.dataset.line);
}

export function numberLines(within) {
  for (const box of within.querySelectorAll(":not(.numbered) > [data-numbered]")) number(box);
}

on("click", "[data-line]", (link) => {
  const box = link.closest(".field").querySelector("textarea");
  box.focus();
  goTo(box, link.dataset.line);
});

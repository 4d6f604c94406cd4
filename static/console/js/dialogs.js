// Opens forms in the one dialog, and says how they went.

import { element, fade, on, toast } from "./dom.js";
import { numberLines } from "./lines.js";
import { chosen } from "./selection.js";

const dialog = document.getElementById("dialog");

function focusProblem(within) {
  numberLines(within);
  const problem = within.querySelector("[data-invalid], [aria-invalid=true]");
  problem?.focus();
  return problem;
}

// The second click of a double click would hit whatever has taken the button's place.
document.addEventListener("click", (event) => {
  if (event.detail < 2 || !event.target.closest("[data-open], [data-post], form footer button, [data-once]")) return;
  event.preventDefault();
  event.stopImmediatePropagation();
}, { capture: true });

on("click", "[data-open], [data-post]", (button) => {
  if (button.classList.contains("htmx-request")) return;
  const { open, post } = button.dataset;
  const values = button.closest("#bulk") ? { id: chosen() } : {};
  htmx.ajax(post ? "POST" : "GET", post ?? open, { target: dialog, source: button, values });
});
on("click", "[data-close]", () => dialog.close());

document.addEventListener("htmx:configRequest", ({ detail }) => {
  detail.headers["X-CSRFToken"] = document.body.dataset.csrf;
  if (detail.elt.id !== "filters") return;
  for (const [name, value] of [...detail.formData]) if (!value) detail.formData.delete(name); // For a tidy URL.
});

document.addEventListener("htmx:beforeSwap", ({ detail }) => {
  if (detail.isError && detail.xhr.getResponseHeader("CubeWeb-Page")) Object.assign(detail, { shouldSwap: true, isError: false });
});

document.addEventListener("htmx:afterSwap", ({ detail }) => {
  if (detail.target !== dialog) return;
  if (!dialog.open) dialog.showModal();
  // With no field, a stray Enter should destroy nothing.
  const first = dialog.querySelector("input:not([type=hidden], [type=checkbox]), select, textarea, footer .primary");
  if (!focusProblem(dialog)) (first ?? dialog.querySelector("footer [data-close], [data-close]"))?.focus();
});

// A secret that it showed does not stay in the page.
dialog.addEventListener("close", () => dialog.open || dialog.replaceChildren());

document.addEventListener("done", ({ detail }) => {
  dialog.close();
  toast(detail.value);
});

for (const type of ["htmx:sendError", "htmx:responseError"]) {
  document.addEventListener(type, ({ detail }) => {
    if ("quiet" in detail.elt.dataset) return;
    const { failed } = document.body.dataset;
    detail.target.querySelector(".loading")?.replaceWith(element("p", { className: "padded", textContent: failed }));
    if (!dialog.open) return toast(failed);
    dialog.querySelector(".unsent")?.remove();
    const notice = element("p", { className: "notice bad unsent", role: "alert", textContent: failed });
    dialog.querySelector("footer")?.before(notice);
  });
}

// A second click on a slow form would do it twice.
on("submit", "form[method=post]:not([hx-post])", (form, event) => {
  if (form.classList.contains("htmx-request")) event.preventDefault();
  form.classList.add("htmx-request");
});
addEventListener("pageshow", () => document.querySelector("form.htmx-request")?.classList.remove("htmx-request"));

document.querySelectorAll("#toasts p").forEach(fade);
focusProblem(document);

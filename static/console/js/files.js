// A sandbox's file browser.

import { element, followSandbox, on, toast } from "./dom.js";
import { upload } from "./uploads.js";

const files = document.getElementById("files");
const folder = document.getElementById("folder");

const list = () => htmx.ajax("GET", files.dataset.listing + location.search, { target: folder, source: folder });

async function send(chosen) {
  const here = folder.querySelector("[data-here]")?.dataset.here;
  if (!here) return;
  const present = new Set([...folder.querySelectorAll("[data-name]")].map((row) => row.dataset.name));
  const replaced = chosen.map((file) => file.name).filter((name) => present.has(name));
  if (replaced.length && !confirm([files.dataset.replace, ...replaced].join("\n"))) return;
  for (const file of chosen) {
    const [row, name, progress] = [element("li"), element("div", { textContent: file.name }), element("progress")];
    progress.ariaLabel = file.name;
    row.append(name, progress);
    document.getElementById("uploads").append(row);
    try {
      await upload(`${files.dataset.files}?${new URLSearchParams({ path: `${here}/${file.name}` })}`, file, progress);
      row.remove();
      toast(`${files.dataset.uploaded} ${file.name}`);
    } catch (error) {
      progress.replaceWith(element("p", { className: "error", textContent: error.message }));
    }
  }
  list();
}

on("click", "[data-folder], #folder .pager a", async (link, event) => {
  if (event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  history.pushState(null, "", link.href);
  document.dispatchEvent(new Event("htmx:replacedInHistory"));
  await list();
  folder.querySelector(".path a:last-child")?.focus();
});
on("change", "#chosen", (input) => {
  send([...input.files]);
  input.value = "";
});

files.addEventListener("dragover", (event) => {
  event.preventDefault();
  files.classList.add("dropping");
});
files.addEventListener("dragleave", () => files.classList.remove("dropping"));
files.addEventListener("drop", (event) => {
  event.preventDefault();
  files.classList.remove("dropping");
  send([...event.dataTransfer.files]);
});

addEventListener("popstate", () => {
  document.dispatchEvent(new Event("htmx:replacedInHistory"));
  list();
});
document.addEventListener("done", list);
// Listing it as it falls asleep would wake it again.
followSandbox((state, _, { isFirst, takesCalls }) => (isFirst || state === "Running" || !takesCalls) && list());

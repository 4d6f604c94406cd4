// A sandbox's file browser.

import { element, followSandbox, on, toast } from "./dom.js";
import { upload } from "./uploads.js";

const files = document.getElementById("files");
const folder = document.getElementById("folder");

const list = () => htmx.ajax("GET", files.dataset.listing + location.search, { target: folder, source: folder });

const address = (route, path) => `${files.dataset[route]}?${new URLSearchParams({ path })}`;

/** The sandbox is asked, since the page shows only a part of the folder. Unless it says no, the user is asked. */
const mayExist = (path) => fetch(address("stat", path)).then((answer) => answer.status !== 404, () => true);

/** Yields each path under a dropped entry, with its file. An empty folder has none. */
async function* walk(entry) {
  if (entry.isFile) return yield [entry.fullPath, await new Promise((...settle) => entry.file(...settle))];
  const reader = entry.createReader();
  let isEmpty = true;
  for (let batch; (batch = await new Promise((...settle) => reader.readEntries(...settle))).length; isEmpty = false) {
    for (const child of batch) yield* walk(child);
  }
  if (isEmpty) yield [entry.fullPath, null];
}

/** Each has a name, and the paths and files that it consists of. */
async function send(chosen) {
  const here = folder.querySelector("[data-here]")?.dataset.here;
  if (!here) return;
  const replaced = [];
  for (const { name } of chosen) if (await mayExist(`${here}/${name}`)) replaced.push(name);
  if (replaced.length && !confirm([files.dataset.replace, ...replaced].join("\n"))) return;
  for (const { name, parts } of chosen) {
    const [row, label, progress] = [element("li"), element("div"), element("progress", { ariaLabel: name })];
    row.append(label, progress);
    document.getElementById("uploads").append(row);
    try {
      for await (const [path, file] of parts) {
        label.textContent = path.slice(1);
        await upload(address(file ? "files" : "directory", here + path), file, progress);
      }
      row.remove();
      toast(`${files.dataset.uploaded} ${name}`);
    } catch (error) {
      progress.replaceWith(element("p", { className: "error", textContent: error.message }));
    }
  }
  list();
}

const single = (file) => ({ name: file.name, parts: [[`/${file.name}`, file]] });

function dropped(item) {
  const entry = item.webkitGetAsEntry();
  return entry ? { name: entry.name, parts: walk(entry) } : single(item.getAsFile());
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
  send([...input.files].map(single));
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
  send([...event.dataTransfer.items].filter((item) => item.kind === "file").map(dropped));
});

addEventListener("popstate", () => {
  document.dispatchEvent(new Event("htmx:replacedInHistory"));
  list();
});
document.addEventListener("done", list);
// Listing it as it falls asleep would wake it again.
followSandbox((state, _, { isFirst, takesCalls }) => (isFirst || state === "Running" || !takesCalls) && list());

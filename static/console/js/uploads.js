// Sends files to the API as streams.

import { on, toast } from "./dom.js";

/** Resolves to the API's answer, or rejects with its message. Only XMLHttpRequest tells of progress. */
export function upload(url, file, progress) {
  return new Promise((resolve, reject) => {
    const request = new XMLHttpRequest();
    const fail = () => reject(new Error(request.response?.message ?? document.body.dataset.failed));
    request.open("PUT", url);
    request.responseType = "json";
    request.setRequestHeader("X-CSRFToken", document.body.dataset.csrf);
    request.upload.onprogress = ({ loaded, total }) => (progress.value = loaded / (total || 1));
    request.onload = () => (request.status === 200 ? resolve(request.response) : fail());
    request.onerror = fail;
    request.send(file);
  });
}

on("change", "[data-upload]", async (input) => {
  if (!input.files.length) return;
  const [digest, , progress] = input.parentElement.children;
  const buttons = input.form.querySelectorAll("footer button");
  const query = new URLSearchParams({ project: input.form.elements.project.value });
  progress.hidden = false;
  for (const button of buttons) button.disabled = true;
  try {
    digest.value = (await upload(`/api/v1/uploads/?${query}`, input.files[0], progress)).digest;
  } catch (error) {
    input.value = "";
    toast(error.message);
  }
  progress.hidden = true;
  for (const button of buttons) button.disabled = false;
});

// A page can be used before its scripts have loaded, so the events that they missed are sent again.

function isChanged(field) {
  if (!field.options) return field.checked !== field.defaultChecked || (!field.matches("[type=checkbox]") && field.value !== field.defaultValue);
  return field.selectedIndex !== Math.max(0, [...field.options].findIndex((option) => option.defaultSelected));
}

document.addEventListener("htmx:load", () => {
  for (const opened of document.querySelectorAll("details[open]")) opened.dispatchEvent(new Event("toggle"));
  for (const field of document.querySelectorAll(":is(#filters, form:has(#moves)) :is(input, select)")) {
    if (isChanged(field)) for (const type of ["input", "change"]) field.dispatchEvent(new Event(type, { bubbles: true }));
  }
}, { once: true });

// Brings a part of the page up to date in place, so that focus, scroll and what was ticked or unfolded stay.

import { Idiomorph } from "../../vendor/idiomorph/idiomorph.esm.js";

const THE_USERS_OWN = new Set(["checked", "open", "style"]);

const callbacks = {
  beforeAttributeUpdated: (name) => !THE_USERS_OWN.has(name),
  beforeNodeMorphed(present, wanted) {
    // A script fills these, and only their attributes come from the server.
    const isFilled = present.localName === "time" || (present.hasAttribute?.("data-keep") && present.id === wanted.id);
    if (!isFilled) return true;
    for (const { name, value } of wanted.attributes) {
      if (present.getAttribute(name) !== value) present.setAttribute(name, value);
    }
    return false;
  },
};

export function morph(target, content, morphStyle = "innerHTML") {
  const changed = Idiomorph.morph(target, content, { morphStyle, callbacks });
  document.dispatchEvent(new Event("morphed"));
  return changed;
}

/** Whether the user has selected text in it, which an update could undo. */
export function holdsSelection(target) {
  const selection = getSelection();
  return !selection.isCollapsed && selection.getRangeAt(0).intersectsNode(target);
}

htmx.defineExtension("morph", {
  handleSwap(style, target, fragment) {
    if (!style.startsWith("morph")) return false;
    const isInner = style === "morph:innerHTML";
    if (!(isInner && holdsSelection(target))) morph(target, [...fragment.childNodes], isInner ? "innerHTML" : "outerHTML");
    return true;
  },
});

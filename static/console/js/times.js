// Words each <time> as "5 min ago", and keeps it so. The ticks of a timeline get the reader's own clock.

import { holdsSelection } from "./morph.js";

const language = document.documentElement.lang;
const relative = new Intl.RelativeTimeFormat(language, { style: "narrow" });
const absolute = new Intl.DateTimeFormat(language, { dateStyle: "medium", timeStyle: "medium" });
const UNITS = [["year", 365 * 86400], ["day", 86400], ["hour", 3600], ["minute", 60], ["second", 1]];

const CLOCKS = {
  seconds: { timeStyle: "medium", hourCycle: "h23" },
  minutes: { timeStyle: "short", hourCycle: "h23" },
  days: { month: "short", day: "numeric" },
};

function word() {
  for (const tick of document.querySelectorAll("[data-clock]")) {
    tick.textContent = new Date(tick.dataset.at).toLocaleString(language, CLOCKS[tick.dataset.clock]);
  }
  for (const time of document.querySelectorAll("time[datetime]")) {
    const moment = new Date(time.dateTime);
    const seconds = (moment - Date.now()) / 1000;
    const [unit, length] = UNITS.find(([, length]) => Math.abs(seconds) >= length * (length > 60 ? 2 : 1)) ?? UNITS.at(-1);
    const text = relative.format(Math.trunc(seconds / length) || -0, unit);
    if (time.textContent === text || holdsSelection(time)) continue;
    time.textContent = text;
    time.title = absolute.format(moment);
  }
}

for (const type of ["morphed", "htmx:afterSwap"]) document.addEventListener(type, word);
setInterval(word, 1000);
word();

// Keeps the page's live regions current over a websocket, and connects again when that is lost.

import { socketUrl } from "./dom.js";
import { holdsSelection, morph } from "./morph.js";

const REVOKED = 4401;
const SILENCE_MILLISECONDS = 35_000; // The server speaks at least every ten seconds.
const LOOKS = { connecting: "quiet", current: "good", held: "busy", lost: "waiting" };

const indicator = document.getElementById("connection");
const waiting = new Map();
let socket, timer;
let failures = 0;

const here = () => location.pathname + location.search;

function show(state) {
  if (indicator.dataset.state === state) return;
  Object.assign(indicator, { hidden: false, className: `badge ${LOOKS[state]}`, textContent: indicator.dataset[state] });
  indicator.dataset.state = state;
  document.getElementById("stale").hidden = state !== "lost";
}

function draw() {
  for (const [name, html] of waiting) {
    const region = document.getElementById(name);
    if (region && holdsSelection(region)) continue;
    waiting.delete(name);
    if (region) morph(region, html);
  }
  if (socket?.readyState === WebSocket.OPEN) show(waiting.size ? "held" : "current");
}

function receive(message) {
  failures = 0;
  if (message.url !== here()) return;
  if (message.refused) {
    hangUp();
    indicator.hidden = true;
    document.getElementById("main").innerHTML = message.refused;
    return;
  }
  for (const [name, html] of Object.entries(message.regions)) waiting.set(name, html);
  draw();
}

function watch() {
  waiting.clear();
  if (socket?.readyState !== WebSocket.OPEN) return;
  socket.send(JSON.stringify({ url: here(), language: document.documentElement.lang }));
}

function hangUp() {
  clearTimeout(timer);
  if (socket) socket.onclose = socket.onmessage = null;
  socket?.close();
  socket = null;
}

function lose() {
  hangUp();
  show("lost");
  timer = setTimeout(connect, Math.min(5000, 250 * 2 ** failures++) * (0.75 + Math.random() / 2));
  // A refused handshake does not say why.
  fetch("/api/v1/whoami/").then((answer) => answer.status === 401 && location.reload(), () => {});
}

function startOver() {
  // The answer to a form may still bring a new cookie, as after a change of password.
  if (document.querySelector("dialog .htmx-request")) setTimeout(startOver, 500);
  else location.reload();
}

function expectNews() {
  clearTimeout(timer);
  timer = setTimeout(lose, SILENCE_MILLISECONDS);
}

function connect() {
  hangUp();
  if (document.hidden || !document.querySelector("[data-live]")) return;
  if (!failures) show("connecting");
  socket = new WebSocket(socketUrl("/ws/live/"));
  socket.onopen = watch;
  socket.onclose = (event) => (event.code === REVOKED ? startOver() : lose());
  socket.onmessage = (event) => {
    expectNews();
    receive(JSON.parse(event.data));
  };
  expectNews();
}

document.addEventListener("selectionchange", () => waiting.size && draw());
document.addEventListener("htmx:replacedInHistory", watch);
document.addEventListener("visibilitychange", connect); // A page that nobody sees costs the server nothing.
connect();

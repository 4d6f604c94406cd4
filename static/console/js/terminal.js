// The user's shell in the sandbox. It lives in the guest, which replays its output to a page that comes back.

import { FitAddon } from "../../vendor/addon-fit/addon-fit.mjs";
import { Terminal } from "../../vendor/xterm/xterm.mjs";
import { followSandbox, socketUrl } from "./dom.js";

const FULL_RESET = "\x1bc";
const PASSING_ERRORS = ["paused", "not_running", "unavailable", "disconnected", "displaced", "no_answer", "failed"];
const RETRY_MILLISECONDS = 1000;
const FRAME_BYTES = 64 << 10;
const MOST_UNDRAWN_BYTES = 32 << 20; // Beyond this xterm.js would throw.

const screen = document.getElementById("terminal");
const status = document.getElementById("terminal-status");
const again = document.getElementById("terminal-again");
const style = getComputedStyle(screen);
const terminal = new Terminal({
  cursorBlink: true,
  fontFamily: style.getPropertyValue("--mono"),
  fontSize: 13,
  scrollback: 10_000,
  theme: { background: style.getPropertyValue("--screen"), foreground: "#d7dce8" },
});
const fit = new FitAddon();
let socket, retry, isRunning, hasEnded;
let mode = "open";
let [undrawn, toReplay, replaying] = [0, 0, 0];

const size = () => ({ rows: terminal.rows, columns: terminal.cols });

function send(data) {
  if (socket?.readyState === WebSocket.OPEN) socket.send(data);
}

function type(bytes) {
  if (replaying) return; // The terminal would answer old questions again, such as where its cursor is.
  for (let at = 0; at < bytes.length; at += FRAME_BYTES) send(bytes.subarray(at, at + FRAME_BYTES));
}

function draw(bytes) {
  const replayed = Math.min(toReplay, bytes.length);
  toReplay -= replayed;
  if (undrawn > MOST_UNDRAWN_BYTES) return;
  undrawn += bytes.length;
  replaying += replayed;
  terminal.write(bytes, () => {
    undrawn -= bytes.length;
    replaying -= replayed;
  });
}

function receive({ event, code, message, replayed_bytes: replayed }) {
  if (event === "started") {
    // Through the same queue as the output, so that none of the earlier is drawn afterwards.
    if (replayed != null) terminal.write(FULL_RESET);
    [toReplay, mode] = [replayed ?? 0, "return"];
    status.textContent = status.dataset.open;
  } else if (event === "exit" || (event === "error" && !PASSING_ERRORS.includes(code))) {
    hasEnded = true;
    status.textContent = event === "exit" || code === "not_found" ? status.dataset.ended : message;
  }
}

function connect() {
  clearTimeout(retry);
  if (socket) socket.onclose = socket.onmessage = null;
  socket?.close();
  status.textContent = status.dataset.connecting;
  socket = new WebSocket(socketUrl(screen.dataset.url));
  socket.binaryType = "arraybuffer";
  socket.onopen = () => send(JSON.stringify({ mode, tty: size() }));
  socket.onmessage = ({ data }) => (typeof data === "string" ? receive(JSON.parse(data)) : draw(new Uint8Array(data, 1)));
  socket.onclose = () => {
    socket = null;
    if (hasEnded) return;
    status.textContent = status.dataset.away;
    retry = setTimeout(() => isRunning && connect(), RETRY_MILLISECONDS);
  };
}

terminal.loadAddon(fit);
terminal.open(screen);
fit.fit();
terminal.onData((text) => type(new TextEncoder().encode(text)));
terminal.onBinary((text) => type(Uint8Array.from(text, (character) => character.charCodeAt(0))));
terminal.onResize(() => send(JSON.stringify({ event: "resize", ...size() })));
terminal.attachCustomKeyEventHandler((event) => {
  const isLeaving = event.ctrlKey && event.altKey && event.key === "q";
  if (isLeaving) again.focus();
  return !isLeaving;
});
new ResizeObserver(() => fit.fit()).observe(screen);

again.addEventListener("click", () => {
  if (!hasEnded && !confirm(again.dataset.confirm)) return;
  [mode, hasEnded] = [hasEnded ? "open" : "replace", false];
  terminal.write(FULL_RESET);
  connect();
  terminal.focus();
});
followSandbox((state, _, { isFirst, takesCalls }) => {
  again.disabled = !takesCalls;
  isRunning = state === "Running";
  if (socket || hasEnded) return;
  if (isRunning || (isFirst && takesCalls)) connect();
  else if (mode === "open") status.textContent = status.dataset.waiting;
});
terminal.focus();

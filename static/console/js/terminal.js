// A shell in the sandbox, over the API's exec websocket.

import { FitAddon } from "../../vendor/addon-fit/addon-fit.mjs";
import { Terminal } from "../../vendor/xterm/xterm.mjs";
import { followSandbox, socketUrl } from "./dom.js";

const SHELL = ["sh", "-c", "command -v bash >/dev/null && exec bash -l; exec sh -l"];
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
let socket;
let undrawn = 0;

const size = () => ({ rows: terminal.rows, columns: terminal.cols });

function send(data) {
  if (socket?.readyState === WebSocket.OPEN) socket.send(data);
}

function type(bytes) {
  for (let at = 0; at < bytes.length; at += FRAME_BYTES) send(bytes.subarray(at, at + FRAME_BYTES));
}

function draw(bytes) {
  if (undrawn > MOST_UNDRAWN_BYTES) return;
  undrawn += bytes.length;
  terminal.write(bytes, () => (undrawn -= bytes.length));
}

function open() {
  if (socket) socket.onclose = socket.onmessage = null;
  socket?.close();
  let problem;
  status.textContent = status.dataset.connecting;
  socket = new WebSocket(socketUrl(screen.dataset.url));
  socket.binaryType = "arraybuffer";
  socket.onopen = () => send(JSON.stringify({ command: SHELL, env: { TERM: "xterm-256color" }, stdin: true, tty: size() }));
  socket.onmessage = ({ data }) => {
    if (typeof data !== "string") return draw(new Uint8Array(data, 1));
    const { event, message } = JSON.parse(data);
    if (event === "started") status.textContent = status.dataset.open;
    if (event === "error") problem = message;
  };
  socket.onclose = () => {
    socket = null;
    terminal.write("\r\n");
    status.textContent = problem ?? status.dataset.ended;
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
  terminal.reset();
  open();
  terminal.focus();
});
followSandbox((state, _, { isFirst, takesCalls }) => {
  again.disabled = !takesCalls;
  if (socket) return;
  if (state === "Running" || (isFirst && takesCalls)) open();
  else if (!takesCalls) status.textContent = status.dataset.waiting;
});
terminal.focus();

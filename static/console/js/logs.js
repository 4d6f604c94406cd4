// <log-view>: follows a stream of text. It scrolls along only while the reader is at the end.

import { followSandbox } from "./dom.js";

const KEPT_CHARACTERS = 1 << 20;
const RETRY_MILLISECONDS = 2000;
const COLOUR_CODES = /\x1b\[[0-9;?]*[A-Za-z]/g;

/** As a terminal shows it: after a carriage return, what follows is written over the line's start. */
const overwritten = (line) => line.split("\r").reduce((shown, part) => part + shown.slice(part.length));

class LogView extends HTMLElement {
  #reading;
  #unfinished = ""; // The last line. The last node shows it, and is drawn again as it changes.
  #length = 0;

  connectedCallback() {
    // A sandbox that has moved or restarted has a new log.
    let shown;
    followSandbox((state, generation) => {
      if (shown === generation && this.#reading) return;
      shown = generation;
      this.#follow();
    });
  }

  disconnectedCallback() {
    this.#reading?.abort();
  }

  async #follow() {
    this.#reading?.abort();
    if (!this.isConnected) return;
    const reading = (this.#reading = new AbortController());
    const [status, text] = this.children;
    try {
      const answer = await fetch(this.dataset.url, { signal: reading.signal });
      if (answer.status >= 500) throw new Error();
      if (answer.ok) {
        text.replaceChildren(new Text());
        this.#length = 0;
        this.#unfinished = "";
        status.textContent = this.dataset.empty;
        const reader = answer.body.pipeThrough(new TextDecoderStream()).getReader();
        for (let piece; !(piece = await reader.read()).done; ) {
          status.textContent = "";
          this.#append(text, piece.value.replace(COLOUR_CODES, ""));
        }
      } else {
        status.textContent = (await answer.json()).message;
      }
      this.#reading = null;
    } catch {
      if (reading.signal.aborted) return;
      status.textContent = this.dataset.lost;
      setTimeout(() => this.#reading === reading && this.#follow(), RETRY_MILLISECONDS);
    }
  }

  #append(text, piece) {
    const isAtEnd = text.scrollHeight - text.scrollTop - text.clientHeight < 8;
    const lines = (this.#unfinished + piece).split("\n");
    const last = lines.pop().slice(-KEPT_CHARACTERS);
    const finished = lines.map((line) => `${overwritten(line)}\n`).join("");
    if (finished) text.lastChild.before(finished);
    text.lastChild.data = overwritten(last);
    this.#unfinished = last.includes("\r") ? text.lastChild.data + last.slice(last.lastIndexOf("\r")) : last;
    this.#length += finished.length;
    while (this.#length > KEPT_CHARACTERS * (isAtEnd ? 1 : 8) && text.childNodes.length > 2) {
      this.#length -= text.firstChild.length;
      text.firstChild.remove();
    }
    if (isAtEnd) text.scrollTop = text.scrollHeight;
  }
}

customElements.define("log-view", LogView);

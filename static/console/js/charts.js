// <usage-chart>: one resource over time. `data-series` is JSON: the times, then the amounts.
// A share's has two more: what was borrowed, and what was guaranteed.

import uPlot from "../../vendor/uplot/uPlot.esm.js";
import { element, followSandbox } from "./dom.js";

const POLL_MILLISECONDS = 5000;
const KEPT_SAMPLES = 720;
const BYTE_STEPS = Array.from({ length: 50 }, (_, power) => 2 ** power);
const LINES = [
  { stroke: "#5679ee", fill: "#5679ee26" },
  { stroke: "#e3a016", fill: "#e3a01633" },
  { stroke: "#22a570", dash: [6, 4] },
];
const language = document.documentElement.lang;
const clock = new Intl.DateTimeFormat(language, { hour: "2-digit", minute: "2-digit", hourCycle: "h23" });
const exactClock = new Intl.DateTimeFormat(language, { timeStyle: "medium", hourCycle: "h23" });

function worded(amount, unit) {
  if (!amount) return "0";
  if (unit === "cpu") return amount < 1000 ? `${Math.round(amount)}m` : `${+(amount / 1000).toFixed(2)}`;
  const power = Math.min(4, Math.floor(Math.log2(amount) / 10));
  return `${+(amount / 1024 ** power).toPrecision(3)} ${["B", "Ki", "Mi", "Gi", "Ti"][power]}`;
}

class UsageChart extends HTMLElement {
  static observedAttributes = ["data-series"];
  #plot;
  #resizing = new ResizeObserver(() => this.#plot?.setSize(this.#size()));
  #redraw = () => this.#plot?.redraw(false, true);

  connectedCallback() {
    this.#resizing.observe(this);
    document.addEventListener("themed", this.#redraw);
  }

  disconnectedCallback() {
    this.#resizing.disconnect();
    document.removeEventListener("themed", this.#redraw);
  }

  attributeChangedCallback(name, before, series) {
    const data = JSON.parse(series);
    if (this.#plot) this.#plot.setData(data);
    else if (data[0].length > 1) this.#plot = this.#make(data);
  }

  #size() {
    return { width: this.clientWidth, height: this.clientHeight };
  }

  #make(data) {
    const { unit } = this.dataset;
    const reading = this.appendChild(element("output"));
    const style = getComputedStyle(this);
    const axis = { stroke: () => style.color, font: `11px ${style.fontFamily}`, ticks: { show: false } };
    function read({ cursor: { idx }, data: [times, amounts] }) {
      const when = idx == null ? "" : `${exactClock.format(times[idx] * 1000)} · `;
      reading.value = when + worded(amounts.at(idx ?? -1), unit);
    }
    const options = {
      ...this.#size(),
      legend: { show: false },
      cursor: { y: false, drag: { x: false } },
      padding: [8, 28, 0, 0],
      hooks: { setCursor: [read], setData: [read] },
      scales: { y: { range: (plot, least, most) => [0, Math.max(most * 1.15, unit === "cpu" ? 10 : 1 << 20)] } },
      axes: [
        { ...axis, size: 22, space: 70, grid: { show: false }, values: (plot, times, index, space, step) => times.map((time) => (step < 60 ? exactClock : clock).format(time * 1000)) },
        { ...axis, size: 54, space: 28, grid: { stroke: () => style.borderTopColor, width: 1 }, incrs: unit === "cpu" ? undefined : BYTE_STEPS, values: (plot, amounts) => amounts.map((amount) => worded(amount, unit)) },
      ],
      series: [{}, ...LINES.slice(0, data.length - 1).map((line) => ({ width: 1.5, points: { show: false }, ...line }))],
    };
    return new uPlot(options, data, this);
  }
}

customElements.define("usage-chart", UsageChart);

// A sandbox's samples are kept by its guest, so they are asked for.
const AMOUNT = {
  cpu: (sample) => sample.cpu_percent * sample.cpus * 10,
  memory: (sample) => sample.memory_used,
  "ephemeral-storage": (sample) => sample.disk_used,
};
const charts = document.querySelector("[data-metrics]");
let samples = [];
let isRunning;

async function poll() {
  if (isRunning && !document.hidden) {
    const answer = await fetch(`${charts.dataset.metrics}?start=${(samples.at(-1)?.at ?? -1) + 1}`).catch(() => null);
    if (answer?.ok) samples = [...samples, ...(await answer.json()).results].slice(-KEPT_SAMPLES);
    for (const chart of charts.querySelectorAll("usage-chart")) {
      chart.dataset.series = JSON.stringify([samples.map(({ at }) => at), samples.map(AMOUNT[chart.dataset.unit])]);
    }
  }
  setTimeout(poll, POLL_MILLISECONDS);
}

if (charts) {
  followSandbox((state) => (isRunning = state === "Running"));
  poll();
}

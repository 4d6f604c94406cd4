import { amount, bytes, duration } from "./format.js";
import { follow } from "./live.js";

const byId = (id) => document.getElementById(id);

// Text is only ever set as text, and only when it differs, so that a selection survives updates.
function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

function fill(element, fields) {
  for (const [name, text] of Object.entries(fields)) setText(element.querySelector(`[data-field=${name}]`), text);
}

function showList(container, template, items, keyOf, draw) {
  const existing = new Map([...container.children].map((element) => [element.dataset.key, element]));
  const wanted = new Set(items.map(keyOf));
  for (const [key, element] of existing) if (!wanted.has(key)) element.remove();
  let next = container.firstElementChild;
  for (const item of items) {
    const element = existing.get(keyOf(item)) ?? template.content.firstElementChild.cloneNode(true);
    element.dataset.key = keyOf(item);
    element.dataset.state = item.state;
    draw(element, item);
    if (element === next) next = next.nextElementSibling;
    else container.insertBefore(element, next);
  }
}

function drawNode(element, node) {
  const used = (name) => (node.ready ? amount(node.usage[name]) : 0);
  const total = (name) => amount(node.allocatable[name]);
  const accelerators = { kvm: "KVM", tcg: `Emulation (TCG), as ${node.accelerator_reason}` };
  const templates = node.templates.map((it) => `${it.template} (${it.cpus} CPU, ${it.memory}): ${it.state}`);
  fill(element, {
    name: node.name,
    state: node.state + (node.cordoned ? ", cordoned" : ""),
    accelerator: accelerators[node.accelerator] ?? "It has not registered yet.",
    cpu: `${used("cpu").toFixed(2)} of ${total("cpu")}`,
    memory: `${bytes(used("memory"))} of ${bytes(total("memory"))}`,
    templates: templates.join("\n") || "None",
    taints: node.taints.map((it) => `${it.key}${it.value && "="}${it.value}:${it.effect}`).join("\n") || "None",
  });
  for (const meter of element.querySelectorAll("meter")) {
    meter.value = used(meter.dataset.meter) / total(meter.dataset.meter) || 0;
  }
}

function drawSandbox(element, sandbox) {
  const expires = sandbox.state === "Running" && sandbox.expires_at;
  fill(element, {
    name: sandbox.name,
    project: sandbox.project,
    state: sandbox.state,
    why: [sandbox.message, sandbox.suggestion && `Suggestion: ${sandbox.suggestion}`].filter(Boolean).join("\n"),
    node: sandbox.node ?? "–",
    template: sandbox.template,
    limits: `${sandbox.limits.cpu} CPU, ${sandbox.limits.memory}`,
    age: duration(Date.now() - Date.parse(sandbox.created_at)),
    expires: expires ? duration(Date.parse(expires) - Date.now()) : "–",
  });
}

let cluster = null;

function draw() {
  if (!cluster) return;
  const nodes = cluster.nodes.toSorted((a, b) => a.name.localeCompare(b.name, "en", { numeric: true }));
  const sandboxes = cluster.sandboxes.toSorted((a, b) => Date.parse(b.created_at) - Date.parse(a.created_at));
  showList(byId("nodes"), byId("node"), nodes, (node) => node.name, drawNode);
  showList(byId("sandboxes"), byId("sandbox"), sandboxes, (sandbox) => sandbox.id, drawSandbox);
  byId("sandbox-table").hidden = !sandboxes.length;
  byId("no-sandboxes").hidden = sandboxes.length > 0;

  const counts = Map.groupBy(sandboxes, (sandbox) => sandbox.state.toLowerCase());
  const summary = [...counts].sort().map(([state, group]) => `${group.length} ${state}`);
  if (cluster.unlisted) summary.push(`${cluster.unlisted} older ones not shown`);
  setText(byId("sandbox-summary"), summary.join(", "));
  setText(byId("node-summary"), `${nodes.filter((node) => node.ready).length} of ${nodes.length} ready`);
}

follow({
  onChange(latest) {
    cluster = latest;
    draw();
  },
  onConnection(state) {
    byId("connection").dataset.state = state;
    setText(byId("connection"), state);
  },
});
setInterval(draw, 1000);

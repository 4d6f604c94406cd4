// Keeps the cluster's objects current over a websocket, and connects again when it is lost.

const LOGGED_OUT = 4401;
const KEYS = { node: "name", sandbox: "id" };

export function follow({ onChange, onConnection }) {
  const objects = { node: new Map(), sandbox: new Map() };
  // Changes can arrive late, so the version at which an object went is remembered for a while.
  let gone = new Map();
  let goneEarlier = new Map();
  let unlisted = 0;
  let failures = 0;

  function apply(kind, object) {
    const key = object[KEYS[kind]];
    const mark = `${kind}/${key}`;
    const known = objects[kind].get(key)?.version ?? gone.get(mark) ?? goneEarlier.get(mark) ?? 0;
    if (object.version <= known) return;
    if (object.state === "Deleted") {
      objects[kind].delete(key);
      gone.set(mark, object.version);
    } else {
      objects[kind].set(key, object);
    }
  }

  function receive(message) {
    if (message.type === "snapshot") {
      [gone, goneEarlier] = [new Map(), gone];
      objects.node = new Map(message.nodes.map((node) => [node.name, node]));
      objects.sandbox = new Map(message.sandboxes.map((sandbox) => [sandbox.id, sandbox]));
      unlisted = message.sandbox_count - message.sandboxes.length;
      failures = 0;
      onConnection("Live");
    } else if (message.kind in KEYS) {
      for (const object of message.objects) apply(message.kind, object);
    }
    onChange({ nodes: [...objects.node.values()], sandboxes: [...objects.sandbox.values()], unlisted });
  }

  function connect() {
    const socket = new WebSocket(`${location.origin.replace(/^http/, "ws")}/ws/live/`);
    socket.onmessage = (event) => receive(JSON.parse(event.data));
    socket.onclose = (event) => {
      if (event.code === LOGGED_OUT) return location.reload();
      onConnection("Reconnecting");
      setTimeout(connect, Math.min(5000, 250 * 2 ** failures++));
    };
  }

  connect();
}

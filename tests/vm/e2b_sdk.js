// The JavaScript SDKs, unchanged. The argument is the metadata of its sandboxes.

import assert from "node:assert/strict";
import { Sandbox as Interpreter } from "@e2b/code-interpreter";
import { CommandExitError, NotFoundError, Sandbox } from "e2b";

assert.match(process.env.E2B_API_URL, /^http:\/\/127\.0\.0\.1:/);
const metadata = { ...JSON.parse(process.argv[2]), language: "java script & é" };
const sandbox = await Sandbox.create({ metadata, envs: { A: "é" } });
const listed = await Sandbox.list({ query: { metadata } }).nextItems();
assert.deepEqual(listed.map((it) => it.sandboxId), [sandbox.sandboxId]);

assert.equal((await sandbox.commands.run("echo $A")).stdout, "é\n");
await assert.rejects(sandbox.commands.run("exit 3"), (it) => it instanceof CommandExitError && it.exitCode === 3);
const cat = await sandbox.commands.run("cat", { background: true, stdin: true });
await cat.disconnect();

const changed = Promise.withResolvers();
const watcher = await sandbox.files.watchDir(".", changed.resolve);
await sandbox.files.write([
  { path: "a é", data: "text" },
  { path: "d/bytes", data: new Uint8Array([0, 255]).buffer },
]);
assert.equal((await changed.promise).name, "a é");
await watcher.stop();
await sandbox.files.write("empty", "");
assert.equal(await sandbox.files.read("empty"), "");
assert.deepEqual([...(await sandbox.files.read("d/bytes", { format: "bytes" }))], [0, 255]);
assert.deepEqual((await sandbox.files.list("d")).map((it) => [it.name, it.size]), [["bytes", 2]]);
assert.equal(await (await fetch(await sandbox.downloadUrl("a é"))).text(), "text");
await assert.rejects(sandbox.files.read("missing"), NotFoundError);

let shown = "";
const terminal = await sandbox.pty.create({ cols: 99, rows: 11, onData: (it) => (shown += Buffer.from(it)) });
await sandbox.pty.sendInput(terminal.pid, Buffer.from("stty size; exit\n"));
await terminal.wait();
assert.match(shown, /11 99/);

await sandbox.pause();
assert.equal(await sandbox.isRunning(), false);
const again = await (await Sandbox.connect(sandbox.sandboxId)).commands.connect(cat.pid);
await sandbox.commands.sendStdin(cat.pid, "after the pause");
await sandbox.commands.closeStdin(cat.pid);
assert.equal((await again.wait()).stdout, "after the pause");
await sandbox.kill();

const interpreter = await Interpreter.create({ metadata });
await interpreter.runCode("x = 6");
assert.equal((await interpreter.runCode("x * 7")).text, "42");
const context = await interpreter.createCodeContext();
assert.equal((await interpreter.runCode("x", { context })).error.name, "NameError");
await interpreter.kill();
console.log("done");

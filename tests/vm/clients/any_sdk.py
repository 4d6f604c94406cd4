"""What every supported version of the SDK can do. With the argument `run_code`, the interpreter too."""

import os
import sys

import httpx

if "run_code" in sys.argv:
    from e2b_code_interpreter import Sandbox
else:
    from e2b import Sandbox

sandbox = Sandbox.create(envs={"A": "é"}, metadata={"made": str(os.getpid())})
assert sandbox.commands.run("echo $A").stdout == "é\n"
sandbox.files.write("d/file", data := os.urandom(2 << 20))
assert bytes(sandbox.files.read("d/file", format="bytes")) == data
assert [it.name for it in sandbox.files.list("d")] == ["file"]
assert httpx.get(sandbox.download_url("d/file"), headers={"Range": "bytes=-5"}).content == data[-5:]
assert sandbox.sandbox_id in [it.sandbox_id for it in Sandbox.list().next_items()]
sandbox.set_timeout(600)

if "run_code" in sys.argv:
    sandbox.run_code("x = 6")
    assert sandbox.run_code("x * 7").text == "42"
    assert sandbox.run_code("x", context=sandbox.create_code_context()).error.name == "NameError"

sandbox.beta_pause()
sandbox = Sandbox.connect(sandbox.sandbox_id)
assert sandbox.commands.run("wc -c < d/file").stdout == f"{len(data)}\n"
assert sandbox.get_info().metadata == {"made": str(os.getpid())}
assert (sandbox.is_running(), sandbox.kill(), sandbox.is_running()) == (True, True, False)
print("done")

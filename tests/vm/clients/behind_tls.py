"""What the proxy's configuration must let through, with today's SDK."""

import httpx
from e2b import Sandbox, Volume

SERVER = """from http.server import *
class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(204)
        self.send_header("Long", "x" * 10_000)
        self.end_headers()
server = HTTPServer(("127.0.0.1", 8000), Handler)
print("listening", flush=True)
server.serve_forever()
"""

volume = Volume.create("behind-tls")
volume.write_file("/server.py", SERVER)
sandbox = Sandbox.create(volume_mounts={"/data": volume})
metadata = {"a_b": "1", "c.d": "2"}
assert sandbox.files.write("file", "", metadata=metadata).metadata == metadata

serving = sandbox.commands.run("python3 /data/server.py", background=True, timeout=0)
next(output := iter(serving))
url, token = f"https://{sandbox.get_host(8000)}", {"E2B-Traffic-Access-Token": sandbox.traffic_access_token}
assert (httpx.get(url).status_code, len(httpx.get(url, headers=token).headers["Long"])) == (401, 10_000)
assert httpx.post(f"https://{sandbox.get_host(49999)}/execute", headers=token).status_code == 401

sandbox.kill()
try:
    list(output)
except Exception as error:
    print(error)

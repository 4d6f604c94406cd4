"""nginx with `deploy/nginx.conf` as it is, and a certificate for its names."""

import subprocess

from cubenode.host import programs
from tests.support.cluster import CHECKOUT

SITE, SANDBOXES = "cubeweb.example.org", "sandboxes.example.net"


def command(folder):
    """Clients are to trust `fullchain.pem` in that folder."""
    files = ["-out", folder / "fullchain.pem", "-keyout", folder / "key.pem"]
    names = ["-subj", f"/CN={SITE}", "-addext", f"subjectAltName=DNS:{SITE},DNS:*.{SANDBOXES}"]
    kind = ["-newkey", "rsa:2048", "-nodes", "-addext", "basicConstraints=critical,CA:FALSE"]
    subprocess.run(["openssl", "req", "-x509", *kind, *names, *files], check=True, capture_output=True)
    site = (CHECKOUT / "deploy/nginx.conf").read_text()
    scratch = "".join(
        f"{it}_temp_path {folder}/{it};" for it in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    )
    main = f"daemon off; master_process off; user root; pid {folder}/pid; error_log stderr; events {{}}"
    (file := folder / "nginx.conf").write_text(
        f"{main} http {{ access_log off; {scratch}\n{site.replace('/etc/cubeweb/tls', str(folder))}}}"
    )
    return [programs.find("nginx"), "-e", "stderr", "-c", file]

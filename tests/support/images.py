"""OCI images made here, and a registry on loopback to serve them."""

import gzip
import hashlib
import io
import json
import shutil
import subprocess
import tarfile

import httpx

from cubenode.images import debian
from cubenode.images.cache import cached
from cubeweb.home import cache_folder
from tests.support.hosts import free_ports
from tests.support.waiting import until

USERNAME, PASSWORD = "builder", "a pässword"
MUSL_LOADER = "/lib/ld-musl-x86_64.so.1"


def entry(name, content=None, **fields):
    """With bytes it is a file, and otherwise a folder, unless `type` says more."""
    member = tarfile.TarInfo(name)
    member.type, member.mode = tarfile.DIRTYPE if content is None else tarfile.REGTYPE, 0o755
    member.size = len(content or b"")
    for field, value in fields.items():
        setattr(member, field, value)
    return member, content


def link(name, target, kind=tarfile.SYMTYPE):
    return entry(name, type=kind, linkname=target)


def layer(*entries):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as archive:
        for member, content in entries:
            archive.addfile(member, io.BytesIO(content or b""))
    return buffer.getvalue()


def oci_archive(path, layers, architecture="amd64", **config):
    blobs = {}

    def add(kind, content):
        blobs[digest := hashlib.sha256(content).hexdigest()] = content
        return {
            "mediaType": f"application/vnd.oci.image.{kind}",
            "digest": f"sha256:{digest}",
            "size": len(content),
        }

    root = {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(it).hexdigest()}" for it in layers]}
    image = {"architecture": architecture, "os": "linux", "config": config, "rootfs": root}
    manifest = {
        "schemaVersion": 2,
        "config": add("config.v1+json", json.dumps(image).encode()),
        "layers": [add("layer.v1.tar+gzip", gzip.compress(it, 1)) for it in layers],
    }
    index = {"schemaVersion": 2, "manifests": [add("manifest.v1+json", json.dumps(manifest).encode())]}
    files = {"oci-layout": b'{"imageLayoutVersion": "1.0.0"}', "index.json": json.dumps(index).encode()}
    files |= {f"blobs/sha256/{digest}": content for digest, content in blobs.items()}
    path.write_bytes(layer(*(entry(*it) for it in files.items())))
    return path


def for_skopeo(archive):
    """It can unpack an OCI archive only as root."""
    shutil.unpack_archive(archive, folder := archive.with_suffix(".layout"))
    return f"oci:{folder}"


def busybox_layer():
    """No Python, no C library, no accounts."""
    program = shutil.which("busybox")
    applets = subprocess.run([program, "--list"], capture_output=True, text=True, check=True).stdout.split()
    with open(program, "rb") as file:
        return layer(
            entry("bin/busybox", file.read()),
            *(link(f"bin/{it}", "busybox") for it in applets if it != "busybox"),
        )


def musl_layer(folder):
    source = '#include <stdio.h>\nint main(int n, char **words) { printf("musl says %s\\n", words[n - 1]); }'
    subprocess.run(["musl-gcc", "-xc", "-", "-o", folder / "greet"], input=source, text=True, check=True)
    with open(MUSL_LOADER, "rb") as loader:
        return layer(
            entry(MUSL_LOADER[1:], loader.read()), entry("bin/greet", (folder / "greet").read_bytes())
        )


def package_layer(name, package):
    """Debian's package and what it depends on."""
    options = ("--variant=extract", f"--include={package}")

    def fetch(folder):
        debian.bootstrap(folder / "root.tar", options, lambda _: None)

    return (cached(cache_folder(), f"test-{name}", options, fetch) / "root.tar").read_bytes()


def nginx_layer():
    return package_layer("nginx", "nginx-light")


class Registry:
    """It asks for a password, unless it `is_open`."""

    def __init__(self, folder, is_open=False):
        self._folder, self.host, self._is_open = folder, f"127.0.0.1:{free_ports(1)[0]}", is_open

    def __enter__(self):
        hashing = ["htpasswd", "-niB", USERNAME]
        (self._folder / "users").write_bytes(subprocess.check_output(hashing, input=PASSWORD.encode()))
        config = {
            "version": "0.1",
            "storage": {"filesystem": {"rootdirectory": str(self._folder / "storage")}},
            "http": {"addr": self.host},
        }
        if not self._is_open:
            config["auth"] = {"htpasswd": {"realm": "tests", "path": str(self._folder / "users")}}
        (self._folder / "config.yml").write_text(json.dumps(config))
        with (self._folder / "log").open("w") as log:
            self._process = subprocess.Popen(
                ["docker-registry", "serve", self._folder / "config.yml"], stdout=log, stderr=log
            )
        until(self._answers)
        return self

    def _answers(self):
        try:
            return httpx.get(f"http://{self.host}/v2/", trust_env=False).status_code in (200, 401)
        except httpx.ConnectError:
            return False

    def __exit__(self, *_):
        self._process.terminate()
        self._process.wait()

    def push(self, archive, name):
        flags = ["--quiet", "--dest-tls-verify=false", f"--dest-creds={USERNAME}:{PASSWORD}"]
        subprocess.run(
            ["skopeo", "copy", *flags, for_skopeo(archive), f"docker://{self.host}/{name}"], check=True
        )
        return f"{self.host}/{name}"

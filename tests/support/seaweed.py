"""SeaweedFS on loopback, as an S3 store."""

import contextlib
import json
import subprocess
import sys
from pathlib import Path

import botocore.exceptions

from tests.support.hosts import free_ports
from tests.support.s3 import BUCKET, KEY, SECRET, Bucket
from tests.support.waiting import until

LIMITED_KEY = "limited-key"
PORTS = ("master.port", "volume.port", "filer.port", "s3.port")


class Seaweed(Bucket):
    def __init__(self, folder):
        folder.mkdir()
        self._folder, self._process = folder, None
        names = [*PORTS, *(f"{name}.grpc" for name in PORTS)]
        self._ports = dict(zip(names, free_ports(len(names)), strict=True))
        identity = {
            "name": "test",
            "credentials": [{"accessKey": KEY, "secretKey": SECRET}],
            "actions": ["Admin"],
        }
        limited = {"accessKey": LIMITED_KEY, "secretKey": SECRET}
        cannot_list = {"name": "limited", "credentials": [limited], "actions": ["Read", "Write"]}
        (folder / "s3.json").write_text(json.dumps({"identities": [identity, cannot_list]}))
        super().__init__(self._ports["s3.port"])

    @property
    def settings(self):
        return super().settings | {"AWS_ACCESS_KEY_ID": LIMITED_KEY}

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()

    def start(self):
        command = [
            Path(sys.executable).with_name("weed"),
            "server",
            "-ip=127.0.0.1",
            "-ip.bind=127.0.0.1",
            "-dir=.",
        ]
        command += [
            "-master.telemetry=false",
            "-master.volumeSizeLimitMB=512",
            "-volume.max=32",
            "-volume.minFreeSpace=100MiB",
        ]
        command += [
            "-s3",
            "-s3.config=s3.json",
            "-s3.port.iceberg=0",
            "-s3.localSocket=s3.sock",
            "-filer.localSocket=filer.sock",
        ]
        command += [f"-{name}={port}" for name, port in self._ports.items()]
        with (self._folder / "log").open("a") as log:
            self._process = subprocess.Popen(command, cwd=self._folder, stdout=log, stderr=log)
        try:
            until(self._stores_a_file, 180, 0.3)
        except BaseException:
            self.stop()
            raise

    def _stores_a_file(self):
        assert self._process.poll() is None, (self._folder / "log").read_text()
        with contextlib.suppress(botocore.exceptions.ClientError, botocore.exceptions.BotoCoreError):
            if not self.client.list_buckets()["Buckets"]:
                self.client.create_bucket(Bucket=BUCKET)
            return self.client.put_object(Bucket=BUCKET, Key="probe", Body=bytes(1 << 20))
        return None

    def stop(self):
        self._process.terminate()
        self._process.wait()

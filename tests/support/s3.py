"""moto on loopback, as an S3 store that pip can install. It keeps its files in memory."""

import boto3
import botocore.config
from moto.server import ThreadedMotoServer

KEY, SECRET, BUCKET = "test-key", "test-secret", "states"


class Bucket:
    def __init__(self, port):
        self.url = f"http://127.0.0.1:{port}"
        self.client = boto3.client(
            "s3",
            endpoint_url=self.url,
            aws_access_key_id=KEY,
            aws_secret_access_key=SECRET,
            region_name="us-east-1",
            config=botocore.config.Config(retries={"total_max_attempts": 1}, proxies={}),
        )

    @property
    def settings(self):
        return {
            "CUBEWEB_STATE_STORE": f"s3://{BUCKET}/cubeweb",
            "CUBEWEB_S3_ENDPOINT": self.url,
            "AWS_ACCESS_KEY_ID": KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_EC2_METADATA_DISABLED": "true",
            "NO_PROXY": "127.0.0.1",
        }

    def keys(self):
        listing = self.client.list_objects_v2(Bucket=BUCKET, Prefix="cubeweb/")
        return [it["Key"] for it in listing.get("Contents", [])]


class Moto(Bucket):
    def __init__(self):
        self._server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
        self._server.start()
        super().__init__(self._server.get_host_and_port()[1])

    def __enter__(self):
        self.client.create_bucket(Bucket=BUCKET)
        return self

    def __exit__(self, *_):
        self._server.stop()

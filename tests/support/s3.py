"""moto on loopback, as an S3 store that pip can install. It keeps its files in memory."""

import threading

import boto3
import botocore.config
from moto.server import DomainDispatcherApplication, create_backend_app
from werkzeug import Request, Response
from werkzeug.serving import make_server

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
        return [it["Key"] for it in listing.get("Contents", []) if it["Key"] != "cubeweb/readable"]


class Moto(Bucket):
    """It answers as Amazon does for a key without `s3:ListBucket`: a missing file is 403."""

    def __init__(self):
        moto, self.refuses_all = DomainDispatcherApplication(create_backend_app), False

        @Request.application
        def answer(request):
            response = Response(status=403) if self.refuses_all else Response.from_app(moto, request.environ)
            is_hidden = response.status_code == 404 and request.method in ("GET", "HEAD")
            return Response(status=403) if is_hidden else response

        self._server = make_server("127.0.0.1", 0, answer, threaded=True)
        threading.Thread(target=self._server.serve_forever, daemon=True).start()
        super().__init__(self._server.server_port)

    def __enter__(self):
        self.client.create_bucket(Bucket=BUCKET)
        return self

    def __exit__(self, *_):
        self._server.shutdown()

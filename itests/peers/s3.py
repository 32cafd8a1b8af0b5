"""Runs MinIO on loopback, with a bucket, until its standard input closes.

It prints one line of JSON: the variables that lead to MinIO, and the addresses of two proxies in front of it. FLAKY
fails one request in five, in each of the ways that Amazon's S3 does, and refuses to copy. UNFENCED ignores
`If-None-Match`.
"""

import hashlib
import http.client
import http.server
import json
import random
import secrets
import socket
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

MINIO = Path(__file__).resolve().parents[2] / "target/tools/minio/bin/minio"


class Proxy(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def relay(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        is_conditional = self.command == "PUT" and "If-None-Match" in self.headers
        fault = self.server.pick_fault()
        if "x-amz-copy-source" in self.headers:
            return self.refuse(400, "NoCopying")
        if fault == "throttled":
            return self.refuse(503, "SlowDown")
        if fault == "overlapping" and is_conditional:
            return self.refuse(409, "ConditionalRequestConflict")
        store = http.client.HTTPConnection("127.0.0.1", self.server.store_port)
        store.request(self.command, self.path, body, dict(self.headers))
        reply = store.getresponse()
        contents, headers = reply.read(), reply.getheaders()
        store.close()
        if fault == "unfenced" and reply.status == 412:
            return self.answer(200, [("ETag", '"0"')], b"")
        # The reply that names a new upload is never lost here: nobody could find that upload again.
        if fault in ("failed late", "unanswered") and "uploads=" not in self.path:
            self.close_connection = True
            return self.refuse(500, "InternalError") if fault == "failed late" else None
        self.answer(reply.status, headers, contents)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay

    def refuse(self, status, code):
        self.answer(status, [], f"<Error><Code>{code}</Code><Message>as it was told</Message></Error>".encode())

    def answer(self, status, headers, body):
        self.send_response_only(status)
        is_head = self.command == "HEAD"
        for name, value in headers:
            if is_head or name.lower() not in ("content-length", "transfer-encoding"):
                self.send_header(name, value)
        if not is_head:
            self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(b"" if is_head else body)

    def log_message(self, *_):
        pass


class Server(http.server.ThreadingHTTPServer):
    request_queue_size = 256

    def handle_error(self, *_):
        """Tests kill clients in the middle of their requests."""


def proxy(store_port, pick_fault):
    server = Server(("127.0.0.1", 0), Proxy)
    server.store_port, server.pick_fault = store_port, pick_fault
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return f"http://127.0.0.1:{server.server_port}"


def main(folder):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    secret, url = secrets.token_hex(16), f"http://127.0.0.1:{port}"
    env = {"MINIO_ROOT_USER": "tester", "MINIO_ROOT_PASSWORD": secret, "HOME": folder}
    env |= dict.fromkeys(["MINIO_UPDATE", "MINIO_BROWSER", "MINIO_CALLHOME_ENABLE"], "off")
    command = [MINIO, "server", "--quiet", "--address", f"127.0.0.1:{port}", f"{folder}/data"]
    minio = subprocess.Popen(command, env=env, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL)
    try:
        curl = ["curl", "--silent", "--fail", "--noproxy", "*", "--aws-sigv4", "aws:amz:us-east-1:s3"]
        curl += ["--user", f"tester:{secret}", "--header", f"x-amz-content-sha256: {hashlib.sha256().hexdigest()}"]
        while subprocess.run([*curl, "--head", f"{url}/test"], capture_output=True).returncode:
            assert minio.poll() is None, "MinIO has ended"
            subprocess.run([*curl, "--request", "PUT", f"{url}/test"], capture_output=True)
            time.sleep(0.1)
        faults, chance = ["throttled", "overlapping", "failed late", "unanswered"] + [None] * 16, random.Random(1)
        variables = {
            "AWS_ENDPOINT_URL": url,
            "AWS_ACCESS_KEY_ID": "tester",
            "AWS_SECRET_ACCESS_KEY": secret,
            "AWS_METADATA_ENDPOINT": "http://127.0.0.1:9",
            "S3_BUCKET": "test",
            "FLAKY": proxy(port, lambda: chance.choice(faults)),
            "UNFENCED": proxy(port, lambda: "unfenced"),
        }
        print(json.dumps(variables), flush=True)
        sys.stdin.read()
    finally:
        minio.kill()
        minio.wait()


with tempfile.TemporaryDirectory(prefix="mitten-s3-") as temporary:
    main(temporary)

"""A MinIO server on loopback, with made-up credentials and the bucket `ads`."""

from contextlib import contextmanager

import boto3

from tests.production.processes import (
    ROOT,
    environment,
    free_port,
    is_listening,
    started,
    wait_until,
)

KEY, SECRET = "MADEUPACCESSKEY", "made-up-secret-key"
MINIO = ROOT / ".tools" / "minio" / "bin" / "minio"


@contextmanager
def s3_server(log):
    port = free_port()
    assert MINIO.exists(), "run `make test-slow`, which installs MinIO"
    command = [MINIO, "server", "--address", f"127.0.0.1:{port}", log.with_name("buckets")]
    command += ["--certs-dir", log.with_name("certs")]
    settings = {"MINIO_BROWSER": "off", "MINIO_UPDATE": "off", "MINIO_CALLHOME_ENABLE": "off"}
    with started(
        command, log, environment(MINIO_ROOT_USER=KEY, MINIO_ROOT_PASSWORD=SECRET, **settings)
    ):
        wait_until(lambda: is_listening(port))
        client = boto3.client(
            "s3",
            "us-east-1",
            endpoint_url=f"http://127.0.0.1:{port}",
            aws_access_key_id=KEY,
            aws_secret_access_key=SECRET,
        )
        client.create_bucket(Bucket="ads")
        yield client


def environment_for(client, **extra):
    return environment(
        AWS_ENDPOINT_URL=client.meta.endpoint_url,
        AWS_ACCESS_KEY_ID=KEY,
        AWS_SECRET_ACCESS_KEY=SECRET,
        AWS_REGION="us-east-1",
        AWS_EC2_METADATA_DISABLED="true",
        **extra,
    )

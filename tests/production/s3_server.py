"""An S3 server on loopback, with made-up credentials and the bucket `ads`."""

from contextlib import contextmanager

import boto3

from tests.production.processes import (
    BIN,
    environment,
    free_port,
    is_listening,
    started,
    wait_until,
)

KEY, SECRET = "MADEUPACCESSKEY", "made-up-secret-key"


@contextmanager
def s3_server(log):
    port = free_port()
    with started([BIN / "moto_server", "-H", "127.0.0.1", "-p", port], log):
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

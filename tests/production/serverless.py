"""A Spark Connect server behind a gate that refuses what Databricks serverless documents it does.

Run as a module, it serves on the port that it is given, until it is killed.
"""

import sys
from concurrent.futures import ThreadPoolExecutor

import grpc
from pyspark.sql import SparkSession
from pyspark.sql.connect import proto

from tests.production.processes import free_port

ALLOWED = {
    "spark.sql.ansi.enabled",
    "spark.sql.files.maxPartitionBytes",
    "spark.sql.legacy.timeParserPolicy",
    "spark.sql.session.timeZone",
    "spark.sql.shuffle.partitions",
}
_OF_THE_CLIENT = ("spark.sql.", "spark.python.sql.")
"""PySpark's client reads such settings by itself, so a server has to show them."""


def refusal(method, request):
    if b"file:/Volumes" in request:
        return "[LOCAL_FILESYSTEM_ACCESS_DENIED] A volume is no local file."
    if method.endswith("/AnalyzePlan"):
        asked = proto.AnalyzePlanRequest.FromString(request).WhichOneof("analyze")
        if asked in ("persist", "unpersist", "get_storage_level"):
            return "[NOT_SUPPORTED_WITH_SERVERLESS] PERSIST is not supported."
    if method.endswith("/Config"):
        asked = proto.ConfigRequest.FromString(request).operation
        keys = {pair.key for pair in (*asked.set.pairs, *asked.get_with_default.pairs)}
        hidden = {key for key in keys if asked.set.pairs or not key.startswith(_OF_THE_CLIENT)}
        hidden |= keys & {"spark.sql.extensions", "spark.sql.warehouse.dir"}
        if refused := hidden - ALLOWED - {key for key in keys if key.startswith("spark.connect.")}:
            return f"[CONFIG_NOT_AVAILABLE] Configuration {min(refused)} is not available."
    return None


class Gate(grpc.GenericRpcHandler):
    """On the wire, every kind of call is a stream of requests and a stream of answers."""

    def __init__(self, server):
        self._server = server

    def service(self, call):
        def forward(requests, context):
            requests = list(requests)
            for message in filter(None, (refusal(call.method, own) for own in requests)):
                context.abort(grpc.StatusCode.INTERNAL, message)
            try:
                yield from self._server.stream_stream(call.method)(iter(requests))
            except grpc.RpcError as error:
                context.set_trailing_metadata(error.trailing_metadata())
                context.abort(error.code(), error.details())

        return grpc.stream_stream_rpc_method_handler(forward)


if __name__ == "__main__":
    inner = free_port()
    settings = {
        "spark.plugins": "org.apache.spark.sql.connect.SparkConnectPlugin",
        "spark.connect.grpc.binding.address": "127.0.0.1",
        "spark.connect.grpc.binding.port": inner,
        "spark.sql.shuffle.partitions": 2,
        "spark.ui.enabled": "false",
    }
    spark = SparkSession.builder.master("local[2]").config(map=settings).getOrCreate()
    unlimited = [("grpc.max_receive_message_length", -1)]
    gate = Gate(grpc.insecure_channel(f"127.0.0.1:{inner}", unlimited))
    server = grpc.server(ThreadPoolExecutor(16), [gate], options=unlimited)
    server.add_insecure_port(f"127.0.0.1:{sys.argv[1]}")
    server.start()
    server.wait_for_termination()

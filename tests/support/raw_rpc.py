"""gRPC calls without our client, as a program in another language would make them."""

import grpc
import numpy as np
from sidewarp.v1 import buffer_pb2, call_pb2, embedding_pb2, service_pb2, tensor_pb2

_METHODS = {
    "Lookup": ("unary_unary", embedding_pb2.LookupResponse),
    "Upsert": ("unary_unary", embedding_pb2.UpsertResponse),
    "Update": ("unary_unary", embedding_pb2.UpdateResponse),
    "DescribeModel": ("unary_unary", embedding_pb2.DescribeModelResponse),
    "GetStatus": ("unary_unary", service_pb2.GetStatusResponse),
    "PutTables": ("stream_unary", embedding_pb2.PutTablesResponse),
    "Call": ("stream_stream", call_pb2.CallResponse),
    "HoldBuffer": ("unary_stream", buffer_pb2.HoldBufferResponse),
    "WriteBuffer": ("stream_unary", buffer_pb2.WriteBufferResponse),
    "ReadBuffer": ("unary_stream", buffer_pb2.ReadBufferResponse),
}


def open_channel(server):
    options = [("grpc.max_receive_message_length", -1), ("grpc.use_local_subchannel_pool", 1)]
    return grpc.insecure_channel(server.address, options)


def call(channel, method, request, timeout=60, **options):
    kind, response = _METHODS[method]
    return getattr(channel, kind)(
        f"/sidewarp.v1.SidewarpService/{method}",
        request_serializer=lambda message: message.SerializeToString(),
        response_deserializer=response.FromString,
    )(request, timeout=timeout, **options)


def int32_tensor(values):
    data = np.asarray(values, np.int32).tobytes()
    return tensor_pb2.Tensor(dtype=tensor_pb2.DATA_TYPE_INT32, shape=[len(values)], data=data)


def row_lookup(model, ids, **fields):
    """One bag for each id, of the table t0."""
    fields = {"ids": int32_tensor(ids), "lengths": int32_tensor([1] * len(ids))} | fields
    return embedding_pb2.LookupRequest(model=model, features=["t0"], **fields)

"""Open Inference's gRPC service. Only `listening` may be imported without the extra padserve[grpc]."""

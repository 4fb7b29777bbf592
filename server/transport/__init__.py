"""The server's end of gRPC: the listening socket, who may call, and each worker's stream."""

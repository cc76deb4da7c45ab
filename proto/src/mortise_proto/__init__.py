"""Generated gRPC stubs. `make stubs` rebuilds them from `proto/v2`."""

"""Generated gRPC stubs. `make stubs` rebuilds them from `proto/v2`."""

# The gRPC package. It gets a new number when services of the last release could not follow a change.
PROTOCOL = "v2"

#!/usr/bin/env bash
# Writes the gRPC stubs into the folder given. Run it with the development environment on PATH.
set -euo pipefail
out=$1
python -m grpc_tools.protoc -Imortise_proto/v2=proto/v2 \
  --python_out="$out" --mypy_out="quiet:$out" --grpc_python_out="$out" --mypy_grpc_out="quiet:$out" proto/v2/*.proto
# These have no service.
rm "$out"/mortise_proto/v2/{grammar,model}_pb2_grpc.py{,i}

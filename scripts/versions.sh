# Sourced from the root of the repository, also in the images' builds.

VERSION=$(sed -n '/^version = /{s/.*"\(.*\)"/\1/p;q;}' pyproject.toml)
TORCH_VERSION=$(sed -n 's/^constraint-dependencies = \["torch==\(.*\)"\]/\1/p' pyproject.toml)
UV_VERSION=0.14.0

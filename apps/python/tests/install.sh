#!/usr/bin/env bash
# Installs the package as users do, outside the checkout, and runs the manual's programs. It takes two release builds, so `.ci/run` does not call it.
set -euo pipefail
root=$(cd "$(dirname "$0")/../../.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$scratch/target}

check() {
    python3 -m venv venv
    venv/bin/pip install -q "$@"
    venv/bin/python -c 'import wakeline; assert wakeline.KMeans(1).fit([[1], [3]]).inertia_ == 2'
    venv/bin/pip install -q -c "$root/apps/python/tests/requirements.txt" pytest pytest-timeout scipy torch torch-geometric
    venv/bin/pytest -q "$root/apps/python/tests/test_docs.py"
    rm -r venv
}

python3 -m pip wheel -q --no-deps --wheel-dir . "$root/apps/python"
check wakeline-*.whl
check "git+file://$root#subdirectory=apps/python"

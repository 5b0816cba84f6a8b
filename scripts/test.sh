#!/usr/bin/env bash
# Sets up an environment from nothing, then runs every check. PYTHON chooses the interpreter.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
python=${PYTHON:-python3}
venv=.venv-test-$("$python" -c 'import sys; print(*sys.version_info[:2], sep=".")')
[ -d "$venv" ] || "$python" -m venv --without-pip "$venv"
base_python=$(command -v "$python")
export PATH="$PWD/$venv/bin:$PATH" OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1
# Modules are compiled on first import and cached, which is much quicker than compiling all that are installed.
unset PYTHONDONTWRITEBYTECODE

# Installing pip takes ten seconds, so the base interpreter's pip is used if it has one that takes --python.
run_pip() {
    "$base_python" -m pip --python "$venv/bin/python" "$@" 2>/dev/null ||
        { python -m ensurepip >/dev/null && python -m pip "$@"; }
}

# uv is several times quicker than pip. It ignores pip's configuration, so behind a mirror only pip may succeed.
install_packages() {
    run_pip install --quiet uv
    uv pip install --quiet --python "$venv/bin/python" --editable '.[test]' ||
        run_pip install --quiet --no-compile --editable '.[test]'
}

run_static_checks() {
    ruff check .
    ruff format --check .
    mypy
    lint-imports | tail -n 6
}

install_packages
static_log=$venv/static-checks.log
run_static_checks >"$static_log" 2>&1 &
static_checks_pid=$!

# One process compiles the modules, which each worker would otherwise do. The full run reports any error.
pytest --collect-only "$@" >/dev/null 2>&1 || true
[ -z "${system_packages_pid:-}" ] || wait "$system_packages_pid"

exit_code=0
pytest --quiet --numprocesses auto --dist loadfile --no-loadscope-reorder "$@" || exit_code=$?
wait "$static_checks_pid" || exit_code=$?
cat "$static_log"
exit "$exit_code"

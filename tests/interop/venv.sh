# shellcheck shell=bash
# Source it. It sets `target` and `venv`, and `fill_venv` installs Pulsar's Python client there.

interop=$(realpath "$(dirname "${BASH_SOURCE[0]}")")
target=$(cargo metadata --format-version 1 --no-deps |
  python3 -c 'import json, sys; print(json.load(sys.stdin)["target_directory"])')
venv=$target/interop-venv

fill_venv() {
  [[ -x $venv/bin/pip ]] || python3 -m venv "$venv"
  "$venv/bin/pip" install --quiet --disable-pip-version-check \
    --requirement "$interop/requirements.txt"
}

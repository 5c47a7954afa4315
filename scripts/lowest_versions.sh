#!/bin/sh
# Runs the tests with the lowest version of each dependency that pyproject.toml allows. Arguments go to pytest.
set -eu
cd "$(dirname "$0")/.."
environment=$(mktemp -d)
trap 'rm -rf "$environment"' EXIT
"${PYTHON:-python3}" -m venv "$environment"

# name>=1.2 becomes name==1.2
"$environment/bin/python" - >"$environment/lowest.txt" <<'END'
import tomllib

with open("pyproject.toml", "rb") as file:
    project = tomllib.load(file)["project"]
extras = project["optional-dependencies"]
print("\n".join(line.replace(">=", "==") for line in [*project["dependencies"], *extras["dask"], *extras["test"]]))
END
"$environment/bin/pip" install --quiet --requirement "$environment/lowest.txt" .
"$environment/bin/pytest" -n auto "$@"

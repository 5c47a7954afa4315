#!/bin/sh
# Builds with the lowest build tools, and runs the tests with the lowest version of each dependency that pyproject.toml
# allows. That includes the oldest NVRTC, of the extra cuda12. Arguments go to pytest.
set -eu
cd "$(dirname "$0")/.."
environment=$(mktemp -d)
trap 'rm -rf "$environment"' EXIT
"${PYTHON:-python3}" -m venv "$environment"
PATH=$environment/bin:$PATH

# name>=1.2 becomes name==1.2
python - >"$environment/lowest.txt" <<'END'
import re
import tomllib
from pathlib import Path

settings = tomllib.loads(Path("pyproject.toml").read_text())
project = settings["project"]
extras = [line for name in ("cuda12", "dask", "test") for line in project["optional-dependencies"][name]]
for line in [*settings["build-system"]["requires"], *project["dependencies"], *extras]:
    print(line.replace(">=", "=="))
print(f"cmake=={re.search(r'VERSION ([0-9.]+)', Path('CMakeLists.txt').read_text())[1]}.*")
END
pip install --quiet --requirement "$environment/lowest.txt"
pip install --quiet --no-build-isolation .
pytest -n auto "$@"

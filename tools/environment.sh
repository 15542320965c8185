# Sourced by the other scripts: makes a virtual environment if need be, and sets $python.
# A leading "--torch VERSION" among the arguments picks the release.
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
cd "$root"
torch_version=2.13.0
venv=.venv
if [ "${1:-}" = --torch ]; then
  if ! [[ ${2:-} =~ ^2\.[0-9]+\.[0-9]+$ ]]; then
    echo "--torch needs a release, such as 2.14.1" >&2
    exit 2
  fi
  [ "$2" = "$torch_version" ] || venv=.venv-$2
  torch_version=$2
  shift 2
fi
python=$root/$venv/bin/python
# Cache compiled modules: the tests start many interpreters.
unset PYTHONDONTWRITEBYTECODE

# Install the arguments, unless that was done since the requirements last changed.
install() {
  local stamp
  stamp=$venv/installed-$({ echo "$root $*"; cat pyproject.toml tools/runtimes/requirements.txt; } | cksum | cut -d' ' -f1)
  [ -e "$stamp" ] && return
  "$python" -m pip install --quiet "torch==$torch_version" "$@" || return
  touch "$stamp"
}

[ -x "$python" ] || "${PYTHON:-python3}" -m venv "$venv"

# shellcheck shell=bash
# What the scripts share. Sourcing it moves to the root of the repository.

cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit

die() {
  echo "error: $*" >&2
  exit 1
}

have() {
  command -v "$1" >/dev/null
}

# Installs Debian packages; elsewhere, says what to install.
install_packages() {
  have apt-get || die "install your system's equivalent of these Debian packages: $*"
  local apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq)
  ((EUID == 0)) || apt=(sudo "${apt[@]}")
  echo "Installing $*" >&2
  "${apt[@]}" update
  "${apt[@]}" install -y --no-install-recommends "$@"
}

# need PROGRAM PACKAGE...: installs the packages unless the program is there.
need() {
  have "$1" || install_packages "${@:2}"
}

# python_env DIR REQUIREMENTS: a virtual environment that holds just what the file pins.
python_env() {
  local dir=$1 requirements=$2
  # The copy is made last, so an interrupted install starts again.
  if cmp -s "$requirements" "$dir/requirements.txt" && [[ -x $dir/bin/python ]]; then
    return
  fi
  python3 -c 'import ensurepip' 2>/dev/null || install_packages python3 python3-venv
  python3 -m venv --clear "$dir"
  # Without dependencies, one that the file forgets to pin fails the check instead of drifting.
  "$dir/bin/python" -m pip install --quiet --disable-pip-version-check --no-deps -r "$requirements"
  "$dir/bin/python" -m pip check
  cp "$requirements" "$dir/requirements.txt"
}

# node_env DIR PACKAGE: a folder that holds just what the package's lock file pins.
node_env() {
  local dir=$1 package=$2
  if cmp -s "$package/package-lock.json" "$dir/installed.json"; then
    return
  fi
  need npm nodejs npm
  mkdir -p "$dir"
  cp "$package/package.json" "$package/package-lock.json" "$dir"
  # `npm ci` refuses a lock file that lacks an optional package, even one that no registry has.
  npm install --prefix "$dir" --omit optional --ignore-scripts --no-audit --no-fund --loglevel error
  cp "$package/package-lock.json" "$dir/installed.json"
}

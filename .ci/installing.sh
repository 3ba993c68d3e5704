# Shared by the scripts that install peers and projects. Each sources it with `root` set to the
# repository, and calls its functions in the folder that it installs into.

# Holds the dependencies of what is installed still, as pyproject.toml does ours.
cutoff=$(sed -n 's/^exclude-newer = "\(.*\)"$/\1/p' "$root/pyproject.toml")

# once FOLDER VERSIONS COMMAND...: makes FOLDER anew with COMMAND, unless it holds VERSIONS already.
once() {
    local folder=$1 stamp="$PWD $cutoff $2"
    shift 2
    [[ -f $folder/.installed && $(<"$folder/.installed") == "$stamp" ]] && return
    echo "Installing $folder"
    rm -rf "$folder"
    "$@"
    echo "$stamp" >"$folder/.installed"
}

conda_packages() {
    micromamba create --yes --quiet --prefix "$PWD/$1" --override-channels -c conda-forge "${@:2}"
}

# Only chosen programs are linked into bin, so that no other `python` shadows the project's.
link() {
    ln -sfn "$1" "bin/$(basename "$1")"
}

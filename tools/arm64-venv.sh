#!/usr/bin/env bash
# arm64-venv.sh FOLDER: makes a venv there whose Python is this distribution's for AArch64, run by QEMU. It needs apt,
# but not root, and changes nothing outside the folder.
set -euo pipefail

for program in apt-get aarch64-linux-gnu-gcc qemu-aarch64; do
  command -v $program >/dev/null && continue
  echo "$program is missing. On Debian: apt install gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user" >&2
  exit 1
done

mkdir -p "$1"/{bin,root} "$1"/apt/{lists,archives}/partial
venv=$(realpath "$1")
touch "$venv/apt/status"
apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o Debug::NoLocking=true
  -o "Dir::State=$venv/apt" -o "Dir::State::status=$venv/apt/status" -o "Dir::Cache=$venv/apt")
"${apt[@]}" update
"${apt[@]}" install --yes --download-only --no-install-recommends python3 libpython3-dev libstdc++6 >/dev/null
for package in "$venv"/apt/archives/*.deb; do
  dpkg-deb --extract "$package" "$venv/root"
done
rm -r "$venv/apt"
# Where /lib is only a link to /usr/lib, no package holds it.
[ -e "$venv/root/lib" ] || ln -s usr/lib "$venv/root/lib"

echo "home = $venv/root/usr/bin" >"$venv/pyvenv.cfg"
echo "include-system-site-packages = false" >>"$venv/pyvenv.cfg"
# With -0, sys.executable is this script, so that child processes are emulated too.
cat >"$venv/bin/python" <<SCRIPT
#!/bin/sh
exec qemu-aarch64 -L "$venv/root" -0 "$venv/bin/python" "$venv/root/usr/bin/python3" "\$@"
SCRIPT
chmod +x "$venv/bin/python"

#!/usr/bin/env bash
# Installs sightd as users do, and checks that it does its main job away from the checkout.
#
#   tests/installed.sh deb FILE.deb   installs the package on this machine, and purges it afterwards
#   tests/installed.sh git            `cargo install --git` of this checkout's HEAD, into a temporary folder
set -euo pipefail
# shellcheck source=deploy/setup.sh
source "$(dirname "$0")/../deploy/setup.sh"

folder=$(mktemp -d)
chmod 755 "$folder"
trap 'rm -rf "$folder"' EXIT

# main_job COMMAND...: the daemon tracks people in real footage, and stops cleanly.
main_job() {
  install -d -m 777 "$folder/site"
  install -m 644 "$CACHE/footage/vtest.avi" "$folder/site"
  cd "$folder/site"
  cat >sightd.toml <<END
server = { listen = "127.0.0.1:0", state_dir = "state" }
compute = { cache_dir = "cache" }
streams.campus = { url = "vtest.avi" }
sinks.log = { kind = "jsonl", path = "log.jsonl" }
END
  "$@" check --config sightd.toml
  timeout --preserve-status 15 "$@" run --config sightd.toml
  grep --count track_started log.jsonl || fail "nothing was tracked"
}

check_deb() {
  ! is_installed sightd || fail "sightd is installed here, and this test would remove it"
  trap 'as_root dpkg --purge sightd; rm -rf "$folder"' EXIT
  as_root apt-get install -qq --no-install-recommends "$(realpath "$1")"
  systemd-analyze verify --man=no /lib/systemd/system/sightd.service
  bash -c 'source /usr/share/bash-completion/completions/sightd && complete -p sightd'
  [[ $(stat -c %a:%G /etc/sightd) == 2750:sightd ]] || fail "/etc/sightd is not private to the service"

  local as_service=(setpriv --reuid sightd --regid sightd --init-groups --reset-env /usr/bin/sightd) report
  # The packaged config asks for CUDA, so on a machine without it that must be the only error.
  report=$(as_root "${as_service[@]}" check --config /etc/sightd/sightd.toml 2>&1) ||
    [[ $report == *config:*NVIDIA* ]] || fail "$report"
  ((EUID == 0)) || as_service=(sudo "${as_service[@]}")
  main_job "${as_service[@]}"
}

check_git() {
  cd "$folder"
  cargo install --locked --git "file://$PROJECT" --rev "$(git -C "$PROJECT" rev-parse HEAD)" --root "$folder" sightd
  main_job "$folder/bin/sightd"
}

case ${1:-}:$# in
  deb:2) fetch_footage; check_deb "$2" ;;
  git:1) set_up git; fetch_footage; check_git ;;
  *) fail "usage: tests/installed.sh deb FILE.deb | git" ;;
esac
echo "The installed sightd works."

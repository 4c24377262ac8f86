#!/usr/bin/env bash
# Usage: tests/package/systemd.sh EARLIER.deb NEW.deb [ROOT]
#
# Runs the packaged unit under systemd, on the CPU back end: upgrade, reload, watchdog, stop, reboot and purge.
# It needs root, systemd-container, mmdebstrap, ffmpeg and jq. The container has a private network.
# ROOT is a Debian system to use instead of a new Debian 13. The test changes it.
set -euo pipefail
# shellcheck source=tests/package/common.sh
source "$(dirname "$0")/common.sh"

(($# >= 2)) || fail "usage: $0 EARLIER.deb NEW.deb [ROOT]"
scratch=$(mktemp -d)
root=${3:-$scratch/root}
nspawn=''

boot() {
  SYSTEMD_NSPAWN_UNIFIED_HIERARCHY=1 systemd-nspawn --quiet --boot --directory "$root" --private-network \
    --register=no --keep-unit --link-journal=no --console=pipe </dev/null &>"$scratch/console" &
  nspawn=$!
  wait_until "systemd" inside systemctl is-active multi-user.target
}

shut_down() {
  [[ -n $nspawn ]] || return 0
  kill "$nspawn" || cat "$scratch/console" >&2
  wait "$nspawn" || true
  nspawn=''
}

clean_up() {
  (($? == 0)) || inside journalctl --unit sightd --lines 40 --no-pager >&2 || true
  shut_down
  rm -rf "$scratch"
}
trap clean_up EXIT

inside() {
  local init
  [[ -n $nspawn ]] && init=$(pgrep --parent "$nspawn" --exact systemd) &&
    nsenter --target "$init" --all env -i PATH=/usr/sbin:/usr/bin DEBIAN_FRONTEND=noninteractive "$@"
}
unit() { inside systemctl show --value --property "$1" sightd; }
api() { inside curl --fail --silent --max-time 10 "http://127.0.0.1:9750$1"; }
is_up() { api /api/v1/streams | jq --exit-status --arg name "$1" 'any(.name == $name and .state == "up")'; }
events() { api '/api/v1/events?types=line_crossed&limit=1000' | jq --compact-output --sort-keys '.events[]'; }
has_events() { (($(events | wc -l) >= $1)); }
has_restarted() { [[ $(unit NRestarts) == 1 && $(unit ActiveState) == active ]]; }
step() { echo "== $1"; }

# Each event of before the upgrade still has all its fields, and the first still has its snapshot.
check_stored_events() {
  events | jq --slurp --exit-status --slurpfile earlier "$scratch/events" \
    '. as $now | all($earlier[]; . as $event | any($now[]; contains($event)))' >/dev/null ||
    fail "stored events are missing or changed"
  api "$snapshot" | cmp - "$scratch/snapshot.jpg"
}

step "Set-up"
[[ -d $root ]] || mmdebstrap --variant=apt trixie "$root"
install -D --mode 644 "$1" "$root/srv/earlier.deb"
install -D --mode 644 "$2" "$root/srv/new.deb"
rm -f "$root/srv/clip.mp4"
write_clip "$root/srv/clip.mp4"
# All that needs the network is installed before the boot.
# shellcheck disable=SC2016
chroot "$root" env DEBIAN_FRONTEND=noninteractive sh -ec '
  apt-get update -qq
  apt-get install -qq --no-install-recommends systemd dbus curl
  apt-get satisfy -qq --no-install-recommends "$(dpkg-deb --field /srv/earlier.deb Depends)" "$(dpkg-deb --field /srv/new.deb Depends)"
' >/dev/null
# A minimal system has no procps, and a reload must work there.
rm -f "$root/usr/bin/kill"
boot

step "Start the earlier release"
inside apt-get install -qq --no-install-recommends /srv/earlier.deb >/dev/null
sed -i 's/^backend = .*/backend = "cpu"/' "$root/etc/sightd/sightd.toml"
stream_config gate /srv/clip.mp4 >"$root/etc/sightd/conf.d/gate.toml"
inside systemctl enable --quiet --now sightd
wait_until "two crossings" has_events 2
events >"$scratch/events"
snapshot=/api/v1/events/$(jq --slurp --raw-output '.[0].id' "$scratch/events")/snapshot.jpg
wait_until "a snapshot" api "$snapshot"
api "$snapshot" >"$scratch/snapshot.jpg"

step "Upgrade"
inside apt-get install -qq --no-install-recommends -o Dpkg::Options::=--force-confold /srv/new.deb >/dev/null
dpkg-deb --fsys-tarfile "$2" | tar --extract --to-stdout --wildcards '*usr/bin/sightd' >"$scratch/sightd"
inside cat "/proc/$(unit MainPID)/exe" | cmp - "$scratch/sightd" || fail "the new program is not the one that runs"
check_stored_events
wait_until "a new crossing" has_events $(($(events | wc -l) + 1))

step "Reload"
pid=$(unit MainPID)
stream_config yard /srv/clip.mp4 >"$root/etc/sightd/conf.d/yard.toml"
inside systemctl reload sightd
wait_until "the new stream" is_up yard
echo '[streams' >"$root/etc/sightd/conf.d/broken.toml"
! inside systemctl reload sightd 2>/dev/null || fail "a refused reload was reported as a success"
rm "$root/etc/sightd/conf.d/broken.toml"
inside sightd reload

step "Watchdog"
# Longer than WatchdogSec.
sleep 35
[[ $(unit MainPID) == "$pid" ]] || fail "a healthy daemon was restarted"
inside systemctl kill --signal STOP --kill-whom main sightd
wait_until "a restart" has_restarted
[[ $(inside journalctl --unit sightd) == *"Watchdog timeout"* ]] || fail "it was not the watchdog that restarted it"
wait_until "the stream" is_up gate

step "Stop"
inside systemctl stop sightd
[[ $(unit Result) == success && $(unit ExecMainStatus) == 0 ]] || fail "the stop was not clean: $(unit Result)"

step "Reboot"
shut_down
boot
wait_until "the stream" is_up gate
check_stored_events

step "Purge"
inside apt-get purge -qq sightd >/dev/null
[[ $(unit ActiveState) == inactive ]] || fail "the daemon outlived its package"
[[ -n $(ls "$root/var/lib/sightd") && -e $root/etc/sightd/conf.d/gate.toml ]] || fail "the purge removed the user's data"
echo "The unit passed."

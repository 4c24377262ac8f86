# shellcheck shell=bash
# Set-up for Debian and Ubuntu, shared by the demo, the tests and CI. Source it, then call `set_up`.

PROJECT=$(realpath "$(dirname "${BASH_SOURCE[0]}")/..")
CACHE=${XDG_CACHE_HOME:-$HOME/.cache}/sightd

BUILD_PACKAGES=(
  build-essential ca-certificates tzdata curl pkg-config python3-venv
  libgstreamer1.0-dev libgstreamer-plugins-base1.0-dev
  gstreamer1.0-plugins-{base,good,bad,ugly} gstreamer1.0-libav glib-networking
  opencv-data
)
# shellcheck disable=SC2034
TEST_PACKAGES=(libgstrtspserver-1.0-dev ffmpeg iproute2 openssl prometheus mosquitto nats-server)

fail() {
  echo "error: $*" >&2
  exit 1
}

as_root() {
  if ((EUID == 0)); then
    "$@"
  else
    command -v sudo >/dev/null || fail "run this as root, or install sudo"
    sudo "$@"
  fi
}

is_installed() {
  [[ $(dpkg-query --show --showformat ' ${db:Status-Status}' "$1" 2>/dev/null) == *" installed"* ]]
}

has_rust() {
  local required installed
  required=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' "$PROJECT/Cargo.toml")
  installed=$(rustc --version 2>/dev/null | cut -d ' ' -f 2) &&
    dpkg --compare-versions "$installed" ge "$required"
}

install_packages() {
  as_root apt-get update -qq
  # The tests start their own servers, so newly installed ones must not start as services.
  local server units=()
  for server in prometheus mosquitto nats-server; do
    if [[ " $* " == *" $server "* && -d /run/systemd/system ]] && ! systemctl cat "$server.service" &>/dev/null; then
      units+=("$server.service")
    fi
  done
  ((${#units[@]} == 0)) || as_root systemctl mask --runtime "${units[@]}"
  as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "$@" >/dev/null
  if ((${#units[@]} > 0)); then
    as_root systemctl unmask --runtime "${units[@]}"
    as_root systemctl disable "${units[@]}"
  fi
}

install_rust() {
  command -v rustup >/dev/null ||
    curl --proto '=https' --fail --silent --show-error https://sh.rustup.rs |
    sh -s -- -y --no-modify-path --default-toolchain none
  rustup toolchain install stable --profile minimal --component clippy,rustfmt
}

# set_up [PACKAGE ...]: installs what building and running need, and the packages named.
set_up() {
  command -v apt-get >/dev/null || fail "this script needs Debian or Ubuntu"
  export PATH=${CARGO_HOME:-$HOME/.cargo}/bin:$PATH
  # An older default toolchain is left as it is.
  has_rust || export RUSTUP_TOOLCHAIN=stable

  local package missing=() runtime=/opt/sightd/lib/libonnxruntime.so
  for package in "${BUILD_PACKAGES[@]}" "$@"; do
    is_installed "$package" || missing+=("$package")
  done
  ((${#missing[@]} == 0)) || echo "This will install, with apt: ${missing[*]}"
  has_rust || echo "This will install Rust, with rustup, into ${RUSTUP_HOME:-$HOME/.rustup}"
  [[ -e $runtime ]] || echo "This will install ONNX Runtime, from PyPI, into ${runtime%/*}"

  ((${#missing[@]} == 0)) || install_packages "${missing[@]}"
  has_rust || install_rust
  [[ -e $runtime ]] || as_root "$PROJECT/deploy/sightd-install-libraries" --cpu
}

# built [CARGO_OPTION ...]: builds sightd, and prints its path.
built() {
  cargo build --manifest-path "$PROJECT/Cargo.toml" --locked --message-format json-render-diagnostics "$@" |
    sed -n 's/.*"executable":"\([^"]*\)".*/\1/p'
}

# Puts two films from Debian's opencv-doc into $CACHE/footage, without installing that package.
fetch_footage() (
  [[ ! -d $CACHE/footage ]] || exit 0
  echo "This will download the opencv-doc package, and keep two films from it in $CACHE/footage"
  mkdir -p "$CACHE"
  staging=$(mktemp -d "$CACHE/staging.XXXXXX")
  trap 'rm -rf "$staging"' EXIT
  cd "$staging" || exit
  download() { apt-get download -qq -o APT::Sandbox::User="$(id -un)" opencv-doc; }
  download 2>/dev/null || { as_root apt-get update -qq && download; }
  dpkg-deb --fsys-tarfile opencv-doc_*.deb |
    tar --extract --wildcards --transform 's,.*/,footage/,' '*/vtest.avi' '*/Megamind.avi'
  mv footage "$CACHE/"
)

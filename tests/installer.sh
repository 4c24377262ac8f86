#!/usr/bin/env bash
# What sightd-install-libraries chooses for each driver, and what it leaves in its folder. pip and nvidia-smi are mocks.
set -euo pipefail
# shellcheck source=deploy/setup.sh
source "$(dirname "$0")/../deploy/setup.sh"

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
mkdir "$scratch/bin" "$scratch/lib"
cat >"$scratch/bin/nvidia-smi" <<'END'
#!/bin/sh
[ -n "$DRIVER" ] && printf '%s.54.03\n' "$DRIVER" "$DRIVER"
END
cat >"$scratch/bin/python3" <<'END'
#!/bin/sh
mkdir -p "$3/bin" && cp "${0%/*}/pip" "$3/bin/"
END
cat >"$scratch/bin/pip" <<'END'
#!/bin/bash
wheels=${*: -2:1} package=${*: -1}
mkdir -p "$wheels"/{onnxruntime/capi,nvidia/cuda/lib} && cd "$wheels"
touch onnxruntime/capi/libonnxruntime{.so.1,_providers_shared.so}
[[ $package == *gpu* ]] || exit 0
[[ $package == *==1.26.* ]] && cuda=12 || cuda=13
touch onnxruntime/capi/libonnxruntime_providers_cuda.so nvidia/cuda/lib/lib{cudart,nvrtc}.so.$cuda
END
chmod +x "$scratch"/bin/*

install_on() {
  DRIVER=$1 PATH=$scratch/bin:$PATH "$PROJECT/deploy/sightd-install-libraries" --into "$scratch/lib" "${@:2}" >/dev/null
}

holds() {
  local found expected
  found=$(find "$scratch/lib" -mindepth 1 -printf '%f\n' | sort)
  expected=$(printf '%s\n' libnvinfer.so.10 libonnxruntime{,_providers_shared}.so "$@" | sort)
  [[ $found == "$expected" ]] || fail "at line ${BASH_LINENO[0]} the folder holds: $found"
}

holds_cuda() { holds libonnxruntime_providers_cuda.so lib{cudart,nvrtc}.so."$1"; }

# The user's own TensorRT stays throughout.
touch "$scratch/lib/libnvinfer.so.10"
install_on 535
holds_cuda 12
install_on 580
holds_cuda 13
install_on 570
holds_cuda 12
install_on 535 --cuda 13
holds_cuda 13
if [[ ! -e /sys/module/nvidia ]]; then
  install_on ''
  holds_cuda 12
fi
install_on 590 --cuda 12
holds_cuda 12
if refusal=$(install_on 525 2>&1); then fail "driver 525 was accepted"; fi
[[ $refusal == *"535 or later, and this is 525"* ]] || fail "$refusal"
install_on 525 --cpu
holds lib{cudart,nvrtc}.so.12
echo "The installer passed."

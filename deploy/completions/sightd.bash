# shellcheck shell=bash
eval "$(sightd completions bash)"

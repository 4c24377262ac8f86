#compdef sightd
eval "$(sightd completions zsh)"
_sightd "$@"

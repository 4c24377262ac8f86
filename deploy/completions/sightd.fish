sightd completions fish | source

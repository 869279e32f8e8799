- id: vyre-audit
  name: vyre-audit
  description: Find bank conflicts and uncoalesced accesses in GPU kernels
  entry: vyre-audit --fail-on warning --format concise
  args: ["."]
  language: python
  additional_dependencies: [".[cuda-source]"]
  files: \.(cu|cuh|hip|h|hpp)$|(^|/)vyre\.toml$
  # A kernel's launches may be in files that are not staged, and without them it is only guessed at.
  pass_filenames: false

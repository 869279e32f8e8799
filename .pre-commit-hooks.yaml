- id: vyre-audit
  name: vyre-audit
  description: Find bank conflicts and uncoalesced accesses in GPU kernels
  entry: vyre-audit --fail-on warning --force-exclude --format concise
  language: python
  additional_dependencies: [".[cuda-source]"]
  files: \.(cu|cuh|hip)$
  # One process, so that a header's kernel is reported once. It uses all cores itself.
  require_serial: true

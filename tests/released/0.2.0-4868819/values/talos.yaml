# Talos has containerd's socket and the pods' logs at the usual paths.
host:
  # /etc is read-only, so a node has no settings file of its own. Use pools for that.
  configDir: ""

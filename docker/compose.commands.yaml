# Lets the workers run users' own commands. docs/sandbox.md says what that gives up.
x-commands: &commands
  environment:
    TTBENCH_COMMANDS: "1"
  security_opt:
    # The default profiles deny user namespaces and mounts.
    - seccomp=unconfined
    - apparmor=unconfined
    # Linux gives a sandbox a /proc only if nothing is laid over the container's.
    - systempaths=unconfined

services:
  cpu-worker: *commands
  card-worker: *commands

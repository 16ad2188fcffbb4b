#!/usr/bin/env bash
# The Python that Wolfpine's server runs on. ttnn starts that server in a session of its own, out
# of reach of the executor's process group, so it is tied here to a pipe that ends with the executor.
{
  read -r _ <&"$TTBENCH_EXECUTOR_PIPE"
  kill -KILL 0
} &
exec "$TTBENCH_SIMULATOR_PYTHON" "$@"

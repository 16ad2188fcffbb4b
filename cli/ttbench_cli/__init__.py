"""The `ttbench` command."""

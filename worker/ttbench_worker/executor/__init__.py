"""Starting, watching and stopping the executor process."""

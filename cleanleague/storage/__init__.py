"""What is kept on disk: checkpoints, ledgers, run folders, tables and logged curves."""

"""The run state's file: what each repository's miner is doing."""

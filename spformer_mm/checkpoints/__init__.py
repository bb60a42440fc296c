"""Reading, writing, downloading and migrating checkpoints."""

"""The training loop: optimizers, schedules, graph capture and checkpoints."""

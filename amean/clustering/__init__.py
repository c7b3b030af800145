"""The meta-learner and the other ways to partition a target."""

"""Execute jobs in local worker processes or on Slurm."""

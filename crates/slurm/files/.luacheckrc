-- Slurm provides `slurm`, and calls the globals that the scripts define.
std = "min"
read_globals = { "slurm" }
ignore = { "111/slurm_.*" }

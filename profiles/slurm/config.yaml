# snakemake all --profile profiles/slurm
# The rules derive memory, disk and run time from each model's size. Add your site's
# slurm_account and slurm_partition under default-resources.
executor: slurm
jobs: 50
# The most threads that one job asks for.
max-threads: 16
# Time for a node's files to show on the machine that submits.
latency-wait: 60

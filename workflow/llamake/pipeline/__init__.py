"""What the Snakemake rules do: configuration, planning and the cached steps."""

from llamake.census.request import CENSUS_REQUEST, OPS_DIR, OUTPUTS


rule ops:
    input:
        OUTPUTS,


rule census:
    """Trace the operators of the configured and the surveyed models."""
    input:
        CENSUS_REQUEST,
    output:
        OPS_DIR / "operators.txt",
        OPS_DIR / "operators.json",
        report(
            OPS_DIR / "operators.html",
            caption="../workflow/report/operators.rst",
            category="Operators",
            labels={"page": "census"},
        ),
    log:
        "logs/census.log",
    # It fetches configs, and compute nodes often have no network.
    localrule: project.config.ops.get("device") != "cuda"
    conda:
        ENVIRONMENT
    # Each thread is a process of its own, and two stay under a gigabyte.
    threads: 2
    resources:
        mem_mb=1000,
    shell:
        project_job("census")

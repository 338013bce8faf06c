rule copy_to_dist:
    """Copy a variant's results, its licence and their checksums to dist/."""
    input:
        ANY.manifest_file,
        request=ANY.request_file,
    output:
        ANY.dist / "SHA256SUMS",
    log:
        "logs/{model}/{variant}/dist.log",
    localrule: True
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        mem_mb=100,
    shell:
        job("dist")


rule push_to_remote:
    """Upload a target's cache entries, once all of the target has passed."""
    input:
        target_files,
        PUSH_REQUEST,
    output:
        project_receipt("push-{target}"),
    log:
        "logs/push-{target}.log",
    localrule: True
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        mem_mb=500,
    shell:
        project_job("push", "{wildcards.target:q}")

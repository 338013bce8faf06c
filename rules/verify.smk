rule compile_core:
    """Compile the C inference core."""
    output:
        project_receipt("core"),
    log:
        "logs/core.log",
    priority: 2
    localrule: True
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        mem_mb=500,
    shell:
        project_job("core")


rule compute_reference:
    """Run the source checkpoint in NumPy, layer by layer."""
    input:
        ANY.source_file,
        request=ANY.request_file,
    output:
        ANY.receipt("reference"),
    log:
        "logs/{model}/{variant}/reference.log",
    priority: 2
    conda:
        ENVIRONMENT
    threads: project.need("reference", "threads")
    resources:
        **project.resources("reference"),
    shell:
        job("reference")


rule smoke_test:
    """Read an export back, run it in the core, and compare it with the reference."""
    input:
        project_receipt("core"),
        ANY.receipt("reference"),
        ANY.receipt("export-{export}"),
        request=ANY.request_file,
    output:
        ANY.receipt("smoke-{export}"),
    log:
        "logs/{model}/{variant}/smoke-{export}.log",
    conda:
        ENVIRONMENT
    threads: project.need("smoke", "threads")
    resources:
        **project.resources("smoke"),
    shell:
        job("smoke", "{wildcards.export}")

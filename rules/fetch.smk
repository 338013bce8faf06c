rule fetch_source:
    """Identify and inspect a source. Local, since compute nodes often have no network."""
    input:
        request=ANY.request_file,
    output:
        ANY.source_file,
    log:
        "logs/{model}/{variant}/fetch.log",
    priority: 3
    localrule: True
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        mem_mb=700,
    shell:
        job("fetch")


rule verify_checklist:
    """Check Meta's MD5 checklist, if there is one, beside the exports."""
    input:
        ANY.source_file,
        request=ANY.request_file,
    output:
        ANY.receipt("checklist"),
    log:
        "logs/{model}/{variant}/checklist.log",
    priority: 1
    conda:
        ENVIRONMENT
    # On one machine it claims no core, or a large export, which claims them all, would wait for it.
    threads: 1 if project.on_cluster else 0
    resources:
        **project.resources("checklist"),
    shell:
        job("checklist")

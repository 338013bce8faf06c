rule export_weights:
    """Write one weight file into the store."""
    input:
        ANY.source_file,
        request=ANY.request_file,
    output:
        ANY.receipt("export-{export}"),
    log:
        "logs/{model}/{variant}/export-{export}.log",
    conda:
        ENVIRONMENT
    threads: project.need("export", "threads")
    resources:
        **project.resources("export"),
    shell:
        job("export", "{wildcards.export}")


rule build_tokenizer:
    """Write the tokenizer files into the store, and check their ids."""
    input:
        ANY.source_file,
        request=ANY.request_file,
    output:
        ANY.receipt("tokenizer"),
    log:
        "logs/{model}/{variant}/tokenizer.log",
    conda:
        ENVIRONMENT
    threads: project.need("tokenizer", "threads")
    resources:
        **project.resources("tokenizer"),
    shell:
        job("tokenizer")

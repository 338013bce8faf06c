rule publish_weights:
    """Link a weight file that passed its smoke test into results/."""
    input:
        ANY.receipt("smoke-{export}"),
        ANY.receipt("checklist"),
        companions,
        request=ANY.request_file,
    output:
        ANY.weight_file("{export}"),
        ANY.smoke_file("{export}"),
    log:
        "logs/{model}/{variant}/publish-{export}.log",
    localrule: True
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        mem_mb=100,
    shell:
        job("publish", "{wildcards.export}")


rule publish_tokenizer:
    """Link tokenizer.gguf, and tokenizer.bin where the vocabulary allows one."""
    input:
        ANY.receipt("tokenizer"),
        ANY.receipt("checklist"),
        request=ANY.request_file,
    output:
        ANY.results / "tokenizer.gguf",
    log:
        "logs/{model}/{variant}/publish-tokenizer.log",
    localrule: True
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        mem_mb=100,
    shell:
        job("publish_tokenizer")


rule publish_tokenizer_bin:
    """Make tokenizer.bin a target of its own."""
    input:
        ANY.results / "tokenizer.gguf",
        request=ANY.request_file,
    output:
        ANY.results / "tokenizer.bin",
    log:
        "logs/{model}/{variant}/publish-tokenizer-bin.log",
    localrule: True
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        mem_mb=100,
    shell:
        job("publish_tokenizer_bin")


rule write_manifest:
    """Record a variant's source and artifacts, once all are published."""
    input:
        artifacts,
        request=ANY.request_file,
    output:
        ANY.manifest_file,
        report(
            ANY.report_page,
            caption="../workflow/report/variant.rst",
            category="Variants",
            labels={"model": "{model}", "variant": "{variant}"},
        ),
    log:
        "logs/{model}/{variant}/manifest.log",
    localrule: True
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        mem_mb=100,
    shell:
        job("manifest")

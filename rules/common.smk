from llamake.export.targets import EXPORTS
from llamake.pipeline.job import PUSH_REQUEST, project_receipt
from llamake.pipeline.project import Project, any_of
from llamake.pipeline.variant import Variant

project = Project(workflow)

# A variant whose paths are Snakemake patterns.
ANY = Variant("{model}", "{variant}", [])
ENVIRONMENT = f"{workflow.basedir}/envs/llamake.yaml"


wildcard_constraints:
    model=any_of(variant.model for variant in project.variants),
    variant=any_of(project.variant_names),
    export=any_of(EXPORTS),


def job(name, *arguments, request="{input.request:q}"):
    # Ctrl-C while Python starts gives a traceback, so stderr is the log until the job is ready.
    late_stderr = "3>&2 2>{log:q}"
    return " ".join(
        [project.job_command(name), "{threads} {log:q}", request, *arguments, late_stderr]
    )


def project_job(name, *arguments):
    """A job that belongs to no one variant."""
    return job(name, *arguments, request="''")


def artifacts(wildcards):
    return project.variant(wildcards).artifacts


def companions(wildcards):
    """llama2.c's files hold no vocabulary, so they come with their tokenizer."""
    is_llama2c = wildcards.export.endswith(".bin")
    return [project.variant(wildcards).results / "tokenizer.gguf"] if is_llama2c else []


def target_files(wildcards):
    return project.files_of(wildcards.target)

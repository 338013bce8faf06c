from llamake.export.targets import EXPORTS
from llamake.pipeline.job import PUSH_REQUEST, project_receipt
from llamake.pipeline.project import Project, any_of
from llamake.pipeline.variant import Variant

project = Project(workflow)

# A variant whose paths are Snakemake patterns.
ANY = Variant("{model}", "{variant}", [])
LOGS = "logs/{model}/{variant}"
JOB = project.job_command
ENVIRONMENT = f"{workflow.basedir}/envs/llamake.yaml"


wildcard_constraints:
    model=any_of(variant.model for variant in project.variants),
    variant=any_of(project.variant_names),
    export=any_of(EXPORTS),


def artifacts(wildcards):
    return project.artifacts(project.variant(wildcards))


def companions(wildcards):
    """llama2.c's files hold no vocabulary, so they come with their tokenizer."""
    is_llama2c = wildcards.export.endswith(".bin")
    return [project.variant(wildcards).results / "tokenizer.gguf"] if is_llama2c else []


def target_files(wildcards):
    return project.files_of(wildcards.target)

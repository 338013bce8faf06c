import sys

# The package beside this file, not some other installed copy.
sys.path.insert(0, f"{workflow.basedir}/workflow")


include: "rules/common.smk"
include: "rules/fetch.smk"
include: "rules/export.smk"
include: "rules/verify.smk"
include: "rules/publish.smk"
include: "rules/share.smk"
include: "rules/ops.smk"


report: "workflow/report/workflow.rst"


rule all:
    default_target: True
    input:
        project.goal("all"),


rule dist:
    input:
        project.goal("dist"),


project.refuse_reserved_names()

for variant_name in project.variant_names:

    rule:
        name:
            variant_name
        input:
            project.goal(variant_name),


onstart:
    project.on_start()


onsuccess:
    project.on_success()


onerror:
    project.on_error()

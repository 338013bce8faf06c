$schema: https://json-schema.org/draft/2020-12/schema
description: the census's settings, with the keys survey, device and models
type: object
additionalProperties: false
properties:
  survey:
    description: true or false, whether to cover the shipped survey
    type: boolean
  device:
    enum: [cpu, cuda]
  models:
    description: more models to trace, each under its name
    type: object
    propertyNames:
      description: a name of at most 100 characters, on one line and without a slash
      pattern: "^[^/\\x00-\\x1f]{1,100}$"
    additionalProperties:
      $ref: "#/$defs/entry"

$defs:
  entry:
    description: a model's settings, with `config` or one of `hub` and `path`
    type: object
    additionalProperties: false
    anyOf: [required: [config], required: [hub], required: [path]]
    not: {required: [hub, path]}
    dependentRequired:
      revision: [hub]
    properties:
      config:
        description: keys of a transformers config.json, which override those of `hub` or `path`
        type: object
      hub:
        description: a repository on the Hugging Face hub, such as openai-community/gpt2
        type: string
      revision:
        description: a commit, tag or branch of that repository
        type: string
      path:
        description: a folder that holds a config.json
        type: string
      trust_remote_code:
        description: true or false, whether the Python files beside that config.json may run
        type: boolean
      generation:
        description: keywords for one more call of generate(), such as num_beams
        type: object
      stand_in:
        description: text that says how the traced architecture differs from the named model
        type: string
        minLength: 1
      widths:
        description: text that says where the config's figures came from
        type: string

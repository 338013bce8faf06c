$schema: https://json-schema.org/draft/2020-12/schema
# Each description completes the sentence "... must be" in an error message.
type: object
additionalProperties: false
required: [models]
properties:
  models:
    description: a mapping from model names to their variants
    type: object
    propertyNames: {$ref: "#/$defs/name"}
    additionalProperties:
      description: a mapping from variant names, such as plain, to their settings
      type: object
      minProperties: 1
      propertyNames:
        description: another name, since all, dist and ops are targets of their own
        allOf: [$ref: "#/$defs/name"]
        not: {enum: [all, dist, ops]}
      additionalProperties: {$ref: "#/$defs/variant"}
  exports: {$ref: "#/$defs/exports"}
  cache: {$ref: "#/$defs/path"}
  remote_cache: {type: string, minLength: 1, description: a folder or an fsspec URL}
  push: {$ref: "#/$defs/switch"}
  ops: {$ref: ops.schema.yaml}

$defs:
  name:
    description: a name of at most 100 characters, without / \ { } or control characters, that starts with no dot, hyphen or space
    type: string
    pattern: '^[^-.\s/\\{}\x00-\x1f][^/\\{}\x00-\x1f]{0,99}\Z'
  path: {type: string, pattern: '^[^\x00]+\Z', description: a path}
  switch: {type: boolean, description: true or false}
  count: {type: integer, minimum: 1, description: a whole number from 1 up}
  factor: {type: number, exclusiveMinimum: 0, description: a number above 0}
  exports:
    description: a list such as [f32.gguf, q8_0.gguf]
    type: array
    minItems: 1
    items: {enum: [f32.gguf, f16.gguf, bf16.gguf, q8_0.gguf, q4_0.gguf, f32.bin, q8_0.bin]}

  variant:
    description: "a variant's settings with one of hub, path and urls, as in `plain: {path: ./folder}`"
    type: object
    additionalProperties: false
    properties:
      hub: {type: string, pattern: '^\w[\w.-]*(/[\w.-]+)?\Z', description: a hub name such as owner/model}
      revision: {type: string, pattern: '^\w[\w./+-]*\Z', description: "a commit, branch or tag"}
      path: {$ref: "#/$defs/path"}
      urls:
        description: a mapping from file names to their url and sha256
        type: object
        minProperties: 1
        propertyNames: {$ref: "#/$defs/name"}
        additionalProperties:
          description: a mapping with url and sha256
          type: object
          additionalProperties: false
          required: [url, sha256]
          properties:
            url: {type: string, pattern: '^(https?://|\$\{)', description: "an http or https address, in which ${NAME} is read from the environment"}
            sha256: {type: string, pattern: '^[0-9a-fA-F]{64}\Z', description: 64 hexadecimal digits}
      exports: {$ref: "#/$defs/exports"}
      tokenizer: {$ref: "#/$defs/path"}
      chat: {type: string, pattern: '^[^\x00]+\Z', description: "none, a known template's name, or a Jinja file"}
      context_length: {$ref: "#/$defs/count"}
      verify_checklist: {$ref: "#/$defs/switch"}
      rope_scaling:
        description: "a mapping such as {rope_type: linear, factor: 4}"
        type: object
        additionalProperties: false
        properties:
          rope_type: &rope_type {enum: [linear, llama3, none, default]}
          type: *rope_type
          factor: {$ref: "#/$defs/factor"}
          low_freq_factor: {$ref: "#/$defs/factor"}
          high_freq_factor: {$ref: "#/$defs/factor"}
          original_max_position_embeddings: {$ref: "#/$defs/count"}
      smoke:
        description: a mapping with prompts, max_tokens or limits
        type: object
        additionalProperties: false
        properties:
          prompts:
            description: a list of texts
            type: array
            minItems: 1
            items: {type: string, minLength: 1, description: "a text; put it in quotes"}
          max_tokens: {$ref: "#/$defs/count"}
          limits:
            description: a mapping from precisions to their limits
            type: object
            additionalProperties: false
            properties:
              f32: &limits
                description: a mapping with max_kl or min_top1
                type: object
                additionalProperties: false
                properties:
                  max_kl: {type: number, minimum: 0, description: a number from 0 up}
                  min_top1: {type: number, minimum: 0, maximum: 1, description: a share from 0 to 1}
              f16: *limits
              bf16: *limits
              q8_0: *limits
              q4_0: *limits

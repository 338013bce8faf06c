# The environment of every job under `--sdm conda`. The C compiler is the machine's.
channels:
  - conda-forge
dependencies:
  - python=3.11
  - pip
  # The versions of requirements.txt, so that this environment hits the same cache entries.
  - pip:
      - blake3==1.0.12
      - cffi==2.1.1
      - fsspec==2026.9.0
      - gguf==0.19.0
      - huggingface_hub==2.9.0
      - Jinja2==3.1.6
      - numpy==2.4.6
      - platformdirs==4.16.0
      - protobuf==7.37.1
      - psutil==7.2.2
      - PyYAML==6.0.5
      - requests==2.34.2
      - s3fs==2026.9.0
      - sentencepiece==0.2.3
      - tiktoken==0.14.0
      - tokenizers==0.23.3
      - torch==2.13.0
      - transformers==5.27.1

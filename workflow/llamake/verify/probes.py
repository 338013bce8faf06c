"""The fixed texts of the smoke test."""

# Every model's logits are compared on this, so that short prompts cannot blunt the test.
PASSAGE = (
    "One day a little girl named Mia found a box under the old tree. She opened it and saw a "
    'map. "Where does it go?" she asked. Her dog did not know, so they walked to the river '
    "together.\n\ndef add(a, b):\n    return a + b"
)

# What tokenizers disagree on: spaces, digits, contractions, normal forms, bytes outside the pieces.
TOKENIZER_PROBES = (
    PASSAGE,
    " Hello  world   again ",
    "\n\n\tif x:\r\n        y = x[0]  # ok\n",
    "3333+777=4110, 12345678.90 and 1,000,000",
    "I'm sure they'LL say it's John's; y'all don't!?",
    "caf\u00e9 cafe\u0301 na\u00efve \ufb01 \u00bd\u00a0\u212b",
    "日本語のテキスト 한국어 Привет مرحبا नमस्ते",
    "\U0001f999 \U0001f469\u200d\U0001f4bb \u2705",
)
